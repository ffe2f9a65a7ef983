#include "dnn/cpu/gemm/gemv_simd.h"

#include <algorithm>
#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/gemm/gemv_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/gemm/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

// The fallback without vectors is not worth the size of wider ones.
constexpr int kMostSums = kLanes == 1 ? 2 * kTileVectors : kRegisters == 16 ? 12 : 16;

// The rows from `row` on, and `columns` columns from `column` on, where a panel starts.
template <int kRows, int kVectors>
HWY_NOINLINE void multiply_columns(const GemmBlock& block, int64_t row, int64_t column, int64_t columns) {
  const int64_t width = panel_width_of<1>(block);
  const float* b[kVectors];
  GRAVEN_UNROLL
  for (int v = 0; v < kVectors; ++v)
    b[v] = block.b + (column / width + v * kLanes / width) * block.panel_stride + v * kLanes % width;

  static constexpr float kZeros[kVectors * kLanes] = {};
  const int64_t first_result = row * block.out_stride + column;
  Strip<float> strip{.last_lanes = last_lanes_of<float>(columns),
                     .addend = block.addend != nullptr ? block.addend + first_result : nullptr,
                     .out = block.out + first_result};
  Tile<float, kRows, kVectors> tile;
  tile.start_from(block.bias != nullptr ? block.bias + column : kZeros, strip.last_lanes);
  for (int64_t segment = 0, at = 0; segment < block.segments; ++segment) {
    const float* a[kRows];
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r) a[r] = block.run_of(row + r, segment);
    for (int64_t k = 0, run = block.k; k < run; ++k, at += width) {
      Vector values[kRows];
      GRAVEN_UNROLL
      for (int r = 0; r < kRows; ++r) values[r] = splat(a[r][k]);
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Vector weights = Whole().load(b[v] + at);
        GRAVEN_UNROLL
        for (int r = 0; r < kRows; ++r) add_product(tile.sums[r][v], values[r], weights);
      }
    }
  }
  tile.finish(strip, block.out_stride, block.activation);
}

template <int kRows>
void multiply_rows(const GemmBlock& block, int64_t row) {
  constexpr int kMostVectors = kMostSums / kRows;
  static constexpr auto kFunctions = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{&multiply_columns<kRows, kIndex + 1>...};
  }(std::make_integer_sequence<int, kMostVectors>());
  // Equal parts, since a narrow last one would have too few streams.
  const int64_t panels = (block.n + block.panel_width - 1) / block.panel_width;
  const int64_t most_panels = kMostVectors * kLanes / block.panel_width;
  const int64_t parts = (panels + most_panels - 1) / most_panels;
  const int64_t part_columns = (panels + parts - 1) / parts * block.panel_width;
  for (int64_t column = 0; column < block.n; column += part_columns) {
    const int64_t columns = std::min(part_columns, block.n - column);
    kFunctions[(columns - 1) / kLanes](block, row, column, columns);
  }
}

void multiply(const GemmBlock& block) {
  for (int64_t row = 0; row + 1 < block.m; row += 2) multiply_rows<2>(block, row);
  if (block.m % 2 == 1) multiply_rows<1>(block, block.m - 1);
  block.finish();
}

GemvFunction find_gemv_function() {
  return multiply;
}

}  // namespace
}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_gemv_function);

GemvFunction gemv_function() {
  return HWY_DYNAMIC_DISPATCH(find_gemv_function)();
}

}  // namespace graven::dnn::cpu::simd
#endif
