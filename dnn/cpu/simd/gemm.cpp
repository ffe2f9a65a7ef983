#include "dnn/cpu/simd/gemm.h"

#include <algorithm>
#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/simd/gemm.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

// The accumulators take three quarters of the registers.
constexpr int kTileVectors = kRegisters / 8;
constexpr int64_t kPanelWidth = kTileVectors * kLanes;
constexpr int64_t kLineFloats = 16;
constexpr int kUnroll = 4;

// A run of tiles down one panel.
struct Strip {
  int64_t first_row, tiles;
  const float* b;
  float* out;
  int64_t out_stride;
  const float* bias;
  const float* addend;
  // Each kUnroll steps fetch one address of the next panel into the second-level cache.
  const float* ahead;
  int64_t ahead_step;
};

// The register tile.
template <int kRows, int kVectors>
struct Tile {
  Vector sums[kRows][kVectors];

  // Calls visit(sum, address) for each vector of a matrix.
  template <class T, class Visit>
  HWY_INLINE void for_each(T* matrix, int64_t stride, Visit visit) {
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      T* row = step(matrix, stride);
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) visit(sums[r][v], row + v * kLanes);
    }
  }

  HWY_INLINE void add_outer_product(const float* const (&a)[kRows], int64_t k, const float* b) {
    Vector weights[kVectors];
    GRAVEN_UNROLL
    for (int v = 0; v < kVectors; ++v) weights[v] = hn::LoadU(kFloats, b + v * kLanes);
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vector value = splat(a[r][k]);
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) add_product(sums[r][v], value, weights[v]);
    }
  }

  // `ends` points past each run, so that one index counts up to zero.
  HWY_INLINE void add_runs(const float* const (&ends)[kRows], int64_t depth, const float*& b,
                           const float*& ahead, int64_t ahead_step) {
    int64_t k = -depth;
    for (; k <= -kUnroll; k += kUnroll) {
      __builtin_prefetch(step(ahead, ahead_step), 0, 2);
      const float* weights = step(b, kUnroll * kPanelWidth);
      GRAVEN_UNROLL
      for (int u = 0; u < kUnroll; ++u) add_outer_product(ends, k + u, weights + u * kPanelWidth);
    }
    for (; k != 0; step(k, 1)) add_outer_product(ends, k, step(b, kPanelWidth));
  }
};

template <int kRows, int kVectors, bool kIndirect>
HWY_NOINLINE void multiply_strip(const GemmBlock& block, Strip& strip) {
  static constexpr float kNoBias[kPanelWidth] = {};
  const float* bias = strip.bias != nullptr ? strip.bias : kNoBias;
  const bool clamps = block.activation.low != -INFINITY || block.activation.high != INFINITY;
  const int64_t depth = block.depth;
  const int64_t a_stride = block.a_stride;
  const int64_t out_stride = strip.out_stride;
  const int64_t ahead_step = strip.ahead_step;
  const float* ahead = strip.ahead;
  const float* a = kIndirect ? nullptr : block.a + strip.first_row * a_stride + depth;
  const float* const* a_runs = kIndirect ? block.a_runs + strip.first_row : nullptr;
  const float* addend = strip.addend;
  float* out = strip.out;

  for (int64_t left = strip.tiles; left > 0; --left) {
    Tile<kRows, kVectors> tile;
    const float* fetched = addend != nullptr ? addend : out;
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const float* row = step(fetched, out_stride);
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if (v * kLanes % kLineFloats == 0) __builtin_prefetch(row + v * kLanes);
        tile.sums[r][v] = r == 0 ? hn::LoadU(kFloats, bias + v * kLanes) : tile.sums[0][v];
      }
    }

    const float* b = strip.b;
    const float* ends[kRows];
    if constexpr (kIndirect) {
      const float* const* runs = step(a_runs, kRows);
      const int64_t to_end = block.a_offset + depth;
      for (int64_t segment = block.segments; segment > 0; --segment, runs += a_stride) {
        GRAVEN_UNROLL
        for (int r = 0; r < kRows; ++r) ends[r] = runs[r] + to_end;
        tile.add_runs(ends, depth, b, ahead, ahead_step);
      }
    } else {
      GRAVEN_UNROLL
      for (int r = 0; r < kRows; ++r) ends[r] = step(a, a_stride);
      tile.add_runs(ends, depth, b, ahead, ahead_step);
    }

    if (addend != nullptr) {
      tile.for_each(step(addend, kRows * out_stride), out_stride,
                    [](Vector& sum, const float* from)
                        GRAVEN_INLINE_LAMBDA { sum += hn::LoadU(kFloats, from); });
    }
    float* result = step(out, kRows * out_stride);
    if (clamps) {
      const Vector low = splat(block.activation.low);
      const Vector high = splat(block.activation.high);
      tile.for_each(result, out_stride, [&](Vector sum, float* to) GRAVEN_INLINE_LAMBDA {
        hn::StoreU(clamp(sum, low, high), kFloats, to);
      });
    } else {
      tile.for_each(result, out_stride,
                    [](Vector sum, float* to) GRAVEN_INLINE_LAMBDA { hn::StoreU(sum, kFloats, to); });
    }
  }
  strip.ahead = ahead;
}

using StripFunction = void (*)(const GemmBlock&, Strip&);

template <bool kIndirect, size_t... kIndex>
constexpr std::array<StripFunction, sizeof...(kIndex)> strip_functions(std::index_sequence<kIndex...>) {
  return {&multiply_strip<kIndex / kTileVectors + 1, kIndex % kTileVectors + 1, kIndirect>...};
}

void run_strip(const GemmBlock& block, Strip& strip, int64_t tile_rows, int64_t width) {
  constexpr auto kShapes = std::make_index_sequence<size_t{kTileRows} * kTileVectors>();
  static constexpr std::array kFunctions{strip_functions<false>(kShapes), strip_functions<true>(kShapes)};
  const StripFunction function =
      kFunctions[block.a_runs != nullptr ? 1 : 0][(tile_rows - 1) * kTileVectors + (width - 1) / kLanes];
  if (width % kLanes == 0) return function(block, strip);

  // The last vector is not whole, so each tile goes through a buffer.
  float bias[kPanelWidth] = {};
  float buffer[kTileRows * kPanelWidth] = {};
  if (strip.bias != nullptr) std::copy_n(strip.bias, width, bias);
  Strip single{strip.first_row,
               1,
               strip.b,
               buffer,
               kPanelWidth,
               bias,
               strip.addend != nullptr ? buffer : nullptr,
               strip.ahead,
               strip.ahead_step};
  const auto copy_tile = [&](const float* from, int64_t from_stride, float* to, int64_t to_stride) HWY_ATTR {
    for (int64_t r = 0; r < tile_rows; ++r) {
      for_each_vector(width, [&](int64_t i, auto access) GRAVEN_INLINE_LAMBDA {
        access.store(access.load(from + r * from_stride + i), to + r * to_stride + i);
      });
    }
  };
  for (int64_t tile = 0; tile < strip.tiles; ++tile, single.first_row += tile_rows) {
    const int64_t offset = tile * tile_rows * strip.out_stride;
    if (strip.addend != nullptr) copy_tile(strip.addend + offset, strip.out_stride, buffer, kPanelWidth);
    function(block, single);
    copy_tile(buffer, kPanelWidth, strip.out + offset, strip.out_stride);
  }
  strip.ahead = single.ahead;
}

void multiply(const GemmBlock& block) {
  // Tiles of nearly equal height: one of one or two rows would leave the multipliers waiting.
  const int64_t tiles = (block.rows + kTileRows - 1) / kTileRows;
  const int64_t short_rows = block.rows / tiles;
  const int64_t tall_tiles = block.rows % tiles;
  const int64_t ahead_step = std::min(kLineFloats, (kUnroll * kPanelWidth + tiles - 1) / tiles);

  const float* b = block.b;
  for (int64_t column = 0; column < block.columns; column += kPanelWidth, b += block.panel_stride) {
    const int64_t width = std::min(kPanelWidth, block.columns - column);
    const float* next = column + width < block.columns ? b + block.panel_stride : block.b_next;
    Strip strip{.b = b,
                .out_stride = block.out_stride,
                .bias = block.bias != nullptr ? block.bias + column : nullptr,
                .ahead = next != nullptr ? next : b,
                .ahead_step = next != nullptr ? ahead_step : 0};
    const auto run = [&](int64_t first_row, int64_t count, int64_t tile_rows) HWY_ATTR {
      const int64_t offset = first_row * block.out_stride + column;
      strip.first_row = first_row;
      strip.tiles = count;
      strip.out = block.out + offset;
      strip.addend = block.addend != nullptr ? block.addend + offset : nullptr;
      if (count > 0) run_strip(block, strip, tile_rows, width);
    };
    run(0, tall_tiles, short_rows + 1);
    run(tall_tiles * (short_rows + 1), tiles - tall_tiles, short_rows);
  }

  if (block.activation.function == nullptr) return;
  if (block.out_stride == block.columns)
    return block.activation.finish(block.out, block.rows * block.columns);
  for (int64_t row = 0; row < block.rows; ++row)
    block.activation.finish(block.out + row * block.out_stride, block.columns);
}

}  // namespace

const GemmKernels* find_gemm_kernels() {
  static const GemmKernels kernels{hwy::TargetName(HWY_TARGET), kLanes, kPanelWidth, multiply};
  return &kernels;
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_gemm_kernels);

const GemmKernels& gemm_kernels() {
  return *HWY_DYNAMIC_DISPATCH(find_gemm_kernels)();
}

}  // namespace graven::dnn::cpu::simd
#endif
