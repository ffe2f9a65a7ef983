#include "dnn/cpu/conv/stem_simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/conv/stem_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/gemm/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

// The rows take no address each, so a tile can be tall and narrow, as stems are.
constexpr int kRows = kRegisters == 32 ? kLeastStemRows : kTileRows;

template <int kStride, int kVectors>
void multiply_columns(const GemmBlock& block, const int64_t* offsets, const float* panel, int64_t column,
                      size_t last_lanes) {
  const int64_t width = panel_width_of<kVectors>(block);
  for (int64_t next = 0; next < block.m; next += kRows) {
    const int64_t row = std::min(next, block.m - kRows);  // The last tile overlaps the one before.
    const int64_t first = row * block.out_stride + column;
    Strip<float> strip{.last_lanes = last_lanes,
                       .addend = block.addend != nullptr ? block.addend + first : nullptr,
                       .out = block.out + first};
    Tile<float, kRows, kVectors> tile;
    tile.fetch_results(strip, block.out_stride);
    tile.start_from(block.bias != nullptr ? block.bias + column : kNoBias<float>, last_lanes);
    const float* rows = block.a + row * kStride;
    const float* b = panel;
    for (int64_t k = 0, k_count = block.k; k < k_count; ++k) {
      const float* a = rows;
      step(a, offsets[k]);
      tile.add_outer_product([a](int r) GRAVEN_INLINE_LAMBDA { return a[r * kStride]; }, step(b, width));
    }
    tile.finish(strip, block.out_stride, block.activation);
  }
}

template <int kStride>
void multiply(const GemmBlock& block, const int64_t* offsets) {
  const float* panel = block.b;
  for (int64_t first = 0; first < block.n; first += block.panel_width, panel += block.panel_stride) {
    const int64_t end = std::min(first + block.panel_width, block.n);
    for (int64_t column = first; column < end; column += 2 * kLanes) {
      const int64_t width = std::min(2 * kLanes, end - column);
      const auto function = width > kLanes ? multiply_columns<kStride, 2> : multiply_columns<kStride, 1>;
      function(block, offsets, panel + (column - first), column, last_lanes_of<float>(width));
    }
  }
  block.finish();
}

}  // namespace

StemFunction find_stem_function(int64_t stride) {
  return stride == 1 ? multiply<1> : stride == 2 ? multiply<2> : nullptr;
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_stem_function);

StemFunction stem_function(int64_t stride) {
  return HWY_DYNAMIC_DISPATCH(find_stem_function)(stride);
}

}  // namespace graven::dnn::cpu::simd
#endif
