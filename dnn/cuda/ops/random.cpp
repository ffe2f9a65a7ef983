#include "dnn/cuda/ops/random.h"

#include "dnn/cuda/ops/family.h"
#include "dnn/cuda/stream.h"
#include "dnn/random_key.h"

namespace graven::dnn::cuda {
namespace {

void draw(const Call& call, uint64_t* generator) {
  draw_key(queue_of(call), generator, call.out<uint64_t>());
}

}  // namespace

Algorithms random_algorithms() {
  return {{"RandomKey", "counter", create_if_supported<RandomKeyKernel<draw>>}};
}

}  // namespace graven::dnn::cuda
