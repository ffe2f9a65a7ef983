#include "opr/linear_algebra.h"
#include "test/cuda/cases.h"
#include "test/support/block_quantized.h"

namespace graven::test::cuda {
namespace {

constexpr int64_t kGroups = 5;

// The first group is never selected.
Var selections(Fixture& f, int64_t rows, DType dtype = DType::Int64) {
  return f.input_of(f.random({dtype, {rows, 2}}, 1, kGroups));
}

void check_all_kernels(const Fixture& f, Var y) {
  const Names ran = check_on_gpu(f, y);
  for (const char* name : {"grouped_gemv", "grouped_64", "grouped_128"}) CHECK(ran.contains(name));
}

TEST_CASE("each row on the GPU meets the matrices that it selects", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const auto [rows, n, k] =
      GENERATE(table<int64_t, int64_t, int64_t>({{1, 7, 8}, {3, 24, 1096}, {128, 132, 40}, {700, 65, 328}}));
  Fixture f(GENERATE(from_range(kShortFloats)));
  const Var x = f.input({rows, k});
  check_all_kernels(f, apply<opr::GroupedMatMul>({.transpose_b = true},
                                                 {x, f.input({kGroups, n, k}), selections(f, rows)}));
  check_all_kernels(
      f, apply<opr::GroupedMatMul>({}, {x, f.weight({kGroups, k, n}), selections(f, rows, DType::Int32)}));
}

TEST_CASE("quantised experts on the GPU take every format", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f(GENERATE(from_range(kShortFloats)));
  const int64_t rows = GENERATE(1, 150);
  const BlockCase cases[] = {
      {.rows = kGroups * 132, .columns = 320},
      {.rows = kGroups * 7, .columns = 40, .format = {.bits = 8}, .zero_points = DType::UInt8},
      {.rows = kGroups * 8, .columns = 72, .format = {.bits = 2, .block_size = 16}, .zero_points = f.dtype},
      {.rows = kGroups * 8, .columns = 96, .format = {.block_size = 48}, .scales = DType::Float16}};
  for (const BlockCase& w : cases) {
    check_all_kernels(f,
                      opr::block_quantized_grouped_matmul(f.input({rows, w.columns}), block_quantized(f, w),
                                                          selections(f, rows), kGroups));
  }
}

TEST_CASE("a group that does not exist fails a run on the GPU", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const int64_t rows = GENERATE(1, 100), group = GENERATE(-1, kGroups);
  Fixture f;
  const Var selected = f.input_of(Tensor::filled({DType::Int64, {rows, 1}}, static_cast<double>(group)));
  const GraphPtr graph =
      f.finish({apply<opr::GroupedMatMul>({}, {f.input({rows, 8}), f.weight({kGroups, 8, 8}), selected})});
  CHECK_REFUSED(f.run(graph, "cuda"), "out of range");
}

}  // namespace
}  // namespace graven::test::cuda
