#include "dnn/cpu/host_device.h"
#include "dnn/cpu/loops/strided_copy.h"
#include "dnn/cpu/ops/concat.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/geometry.h"
#include "schema/tensor.h"

namespace graven::dnn::cpu {
namespace {

KernelPtr transpose(const Problem& problem) {
  const TensorDesc& x = problem.inputs[0];
  return strided_copy(transpose_indexer(x.shape, problem.param.as<schema::TransposeParam>().permutation),
                      x.dtype);
}

template <class From, class To>
void convert_range(const void* from, void* to, Range range) {
  // A caller's bool may be any byte.
  using Stored = std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>;
  for (int64_t i = range.begin; i < range.end; ++i) {
    static_cast<To*>(to)[i] = convert<To>(static_cast<From>(static_cast<const Stored*>(from)[i]));
  }
}

KernelPtr cast(const Problem& problem) {
  const auto function = visit(problem.inputs[0].dtype, [&]<class From>(From) {
    return visit(problem.outputs[0].dtype, []<class To>(To) { return &convert_range<From, To>; });
  });
  return make_kernel([function, count = problem.outputs[0].count()](const Call& call) {
    pool_of(call.stream).for_ranges(count, 2, [&](Range range, int) {
      function(call.inputs[0], call.outputs[0], range);
    });
  });
}

}  // namespace

Algorithms layout_algorithms() {
  return {{"Transpose", "strided", transpose},
          {"Concat", "rows", create_if_supported<ConcatRows>},
          {"Cast", "typed", cast}};
}

}  // namespace graven::dnn::cpu
