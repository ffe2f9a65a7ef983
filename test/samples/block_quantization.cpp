#include "test/support/block_quantized.h"
#include "test/support/samples.h"

namespace graven::test {
namespace {

Var matmul(Fixture& f, const BlockCase& w) {
  return opr::block_quantized_matmul(f.input({2, 3, w.columns}), block_quantized(f, w));
}

Var gather(Fixture& f, const BlockCase& w) {
  const Var indices = f.input_of(Tensor::of<int64_t>({2, 2}, {4, 0, -2, 4}));
  return opr::block_quantized_gather(block_quantized(f, w), indices, w.columns);
}

const AddSamples kSamples{
    [](Fixture& f) { return matmul(f, {.rows = 7, .columns = 64}); },
    [](Fixture& f) {
      return matmul(f, {.rows = 7, .columns = 40, .format = {.bits = 8}, .zero_points = f.dtype});
    },
    [](Fixture& f) { return gather(f, {.rows = 5, .columns = 64}); },
    [](Fixture& f) {
      return gather(
          f,
          {.rows = 5, .columns = 21, .format = {.bits = 2, .block_size = 16}, .zero_points = DType::UInt8});
    },
};

}  // namespace
}  // namespace graven::test
