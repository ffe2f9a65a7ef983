#include "test/support/block_quantized.h"
#include "test/support/samples.h"

namespace graven::test {
namespace {

Var matmul(Fixture& f, const BlockCase& w) {
  return opr::block_quantized_matmul(f.input({2, 3, w.columns}), block_quantized(f, w));
}

// Of four matrices, the first is never selected.
Var grouped_matmul(Fixture& f, const BlockCase& w, int64_t rows) {
  const Var x = f.input({rows, w.columns});
  return opr::block_quantized_grouped_matmul(x, block_quantized(f, w),
                                             f.input_of(f.random({DType::Int32, {rows, 2}}, 1, 4)), 4);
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
    [](Fixture& f) { return grouped_matmul(f, {.rows = 28, .columns = 64}, 3); },
    [](Fixture& f) {
      return grouped_matmul(
          f, {.rows = 84, .columns = 40, .format = {.bits = 8}, .zero_points = DType::UInt8}, 53);
    },
    [](Fixture& f) {
      return grouped_matmul(f, {.rows = 1100, .columns = 16, .format = {.block_size = 16}}, 1);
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
