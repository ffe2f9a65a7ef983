// The portable kernels that only move elements, a whole run at a time.
#include <cstring>

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/loops/strided_copy.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/portable/host.h"
#include "dnn/portable/launch_list.h"

namespace graven::dnn::cpu {
namespace {

template <class Functor>
Functor functor_for(const Problem& problem) {
  return std::get<Functor>(portable::launches_for(problem).launches.back().functor);
}

KernelPtr strided(const Problem& problem) {
  return strided_copy(functor_for<portable::StridedCopy>(problem).source, problem.outputs[0].dtype);
}

}  // namespace

Algorithms movement_algorithms() {
  return {{"Slice", "strided", strided}, {"Broadcast", "strided", strided}};
}

}  // namespace graven::dnn::cpu
