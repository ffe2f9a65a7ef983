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

template <class T>
constexpr hn::ScalableTag<T> kTag;
template <class T>
using VectorOf = hn::Vec<hn::ScalableTag<T>>;
template <class T>
constexpr int64_t kLanesOf = hn::MaxLanes(kTag<T>);

template <class T>
constexpr int64_t kPanelWidth = kTileVectors * kLanesOf<T>;
template <class T>
constexpr int64_t kLineElements = 64 / sizeof(T);
constexpr int kUnroll = 4;

// A run of tiles down one panel.
template <class T>
struct Strip {
  int64_t first_row, tiles;
  const T* b;
  T* out;
  int64_t out_stride;
  const T* bias;
  const T* addend;
  // Each kUnroll steps fetch one address of the next panel into the second-level cache.
  const T* ahead;
  int64_t ahead_step;
};

// The register tile.
template <class T, int kRows, int kVectors>
struct Tile {
  VectorOf<T> sums[kRows][kVectors];

  // Calls visit(sum, address) for each vector of a matrix.
  template <class Pointer, class Visit>
  HWY_INLINE void for_each(Pointer matrix, int64_t stride, Visit visit) {
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      Pointer row = step(matrix, stride);
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) visit(sums[r][v], row + v * kLanesOf<T>);
    }
  }

  HWY_INLINE void add_outer_product(const T* const (&a)[kRows], int64_t k, const T* b) {
    VectorOf<T> weights[kVectors];
    GRAVEN_UNROLL
    for (int v = 0; v < kVectors; ++v) weights[v] = hn::LoadU(kTag<T>, b + v * kLanesOf<T>);
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const VectorOf<T> value = hn::Set(kTag<T>, a[r][k]);
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) add_product(sums[r][v], value, weights[v]);
    }
  }

  // `ends` points past each run, so that one index counts up to zero.
  HWY_INLINE void add_runs(const T* const (&ends)[kRows], int64_t depth, const T*& b, const T*& ahead,
                           int64_t ahead_step) {
    int64_t k = -depth;
    for (; k <= -kUnroll; k += kUnroll) {
      __builtin_prefetch(step(ahead, ahead_step), 0, 2);
      const T* weights = step(b, kUnroll * kPanelWidth<T>);
      GRAVEN_UNROLL
      for (int u = 0; u < kUnroll; ++u) add_outer_product(ends, k + u, weights + u * kPanelWidth<T>);
    }
    for (; k != 0; step(k, 1)) add_outer_product(ends, k, step(b, kPanelWidth<T>));
  }
};

template <class T, int kRows, int kVectors, bool kIndirect>
HWY_NOINLINE void multiply_strip(const BasicGemmBlock<T>& block, Strip<T>& strip) {
  static constexpr T kNoBias[kPanelWidth<T>] = {};
  const T* bias = strip.bias != nullptr ? strip.bias : kNoBias;
  const bool clamps = block.activation.low != -INFINITY || block.activation.high != INFINITY;
  const int64_t depth = block.depth;
  const int64_t a_stride = block.a_stride;
  const int64_t out_stride = strip.out_stride;
  const int64_t ahead_step = strip.ahead_step;
  const T* ahead = strip.ahead;
  const T* a = kIndirect ? nullptr : block.a + strip.first_row * a_stride + depth;
  const T* const* a_runs = kIndirect ? block.a_runs + strip.first_row : nullptr;
  const T* addend = strip.addend;
  T* out = strip.out;

  for (int64_t left = strip.tiles; left > 0; --left) {
    Tile<T, kRows, kVectors> tile;
    const T* fetched = addend != nullptr ? addend : out;
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const T* row = step(fetched, out_stride);
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if (v * kLanesOf<T> % kLineElements<T> == 0) __builtin_prefetch(row + v * kLanesOf<T>);
        tile.sums[r][v] = r == 0 ? hn::LoadU(kTag<T>, bias + v * kLanesOf<T>) : tile.sums[0][v];
      }
    }

    const T* b = strip.b;
    const T* ends[kRows];
    if constexpr (kIndirect) {
      const T* const* runs = step(a_runs, kRows);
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
                    [](VectorOf<T>& sum, const T* from)
                        GRAVEN_INLINE_LAMBDA { sum += hn::LoadU(kTag<T>, from); });
    }
    T* result = step(out, kRows * out_stride);
    if (clamps) {
      const VectorOf<T> low = hn::Set(kTag<T>, block.activation.low);
      const VectorOf<T> high = hn::Set(kTag<T>, block.activation.high);
      tile.for_each(result, out_stride, [&](VectorOf<T> sum, T* to) GRAVEN_INLINE_LAMBDA {
        hn::StoreU(clamp(sum, low, high), kTag<T>, to);
      });
    } else {
      tile.for_each(result, out_stride,
                    [](VectorOf<T> sum, T* to) GRAVEN_INLINE_LAMBDA { hn::StoreU(sum, kTag<T>, to); });
    }
  }
  strip.ahead = ahead;
}

template <class T>
using StripFunction = void (*)(const BasicGemmBlock<T>&, Strip<T>&);

template <class T, bool kIndirect, size_t... kIndex>
constexpr std::array<StripFunction<T>, sizeof...(kIndex)> strip_functions(std::index_sequence<kIndex...>) {
  return {&multiply_strip<T, kIndex / kTileVectors + 1, kIndex % kTileVectors + 1, kIndirect>...};
}

template <class T>
void run_strip(const BasicGemmBlock<T>& block, Strip<T>& strip, int64_t tile_rows, int64_t width) {
  constexpr auto kShapes = std::make_index_sequence<size_t{kTileRows} * kTileVectors>();
  static constexpr std::array kFunctions{strip_functions<T, false>(kShapes),
                                         strip_functions<T, true>(kShapes)};
  const StripFunction<T> function =
      kFunctions[block.a_runs != nullptr ? 1 : 0][(tile_rows - 1) * kTileVectors + (width - 1) / kLanesOf<T>];
  if (width % kLanesOf<T> == 0) return function(block, strip);

  // The last vector is not whole, so each tile goes through a buffer.
  T bias[kPanelWidth<T>] = {};
  T buffer[kTileRows * kPanelWidth<T>] = {};
  if (strip.bias != nullptr) std::copy_n(strip.bias, width, bias);
  Strip<T> single{strip.first_row,
                  1,
                  strip.b,
                  buffer,
                  kPanelWidth<T>,
                  bias,
                  strip.addend != nullptr ? buffer : nullptr,
                  strip.ahead,
                  strip.ahead_step};
  const auto copy_tile = [&](const T* from, int64_t from_stride, T* to, int64_t to_stride) HWY_ATTR {
    for (int64_t r = 0; r < tile_rows; ++r) std::copy_n(from + r * from_stride, width, to + r * to_stride);
  };
  for (int64_t tile = 0; tile < strip.tiles; ++tile, single.first_row += tile_rows) {
    const int64_t offset = tile * tile_rows * strip.out_stride;
    if (strip.addend != nullptr) copy_tile(strip.addend + offset, strip.out_stride, buffer, kPanelWidth<T>);
    function(block, single);
    copy_tile(buffer, kPanelWidth<T>, strip.out + offset, strip.out_stride);
  }
  strip.ahead = single.ahead;
}

template <class T>
void multiply(const BasicGemmBlock<T>& block) {
  // Tiles of nearly equal height: one of one or two rows would leave the multipliers waiting.
  const int64_t tiles = (block.rows + kTileRows - 1) / kTileRows;
  const int64_t short_rows = block.rows / tiles;
  const int64_t tall_tiles = block.rows % tiles;
  const int64_t ahead_step = std::min(kLineElements<T>, (kUnroll * kPanelWidth<T> + tiles - 1) / tiles);

  const T* b = block.b;
  for (int64_t column = 0; column < block.columns; column += kPanelWidth<T>, b += block.panel_stride) {
    const int64_t width = std::min(kPanelWidth<T>, block.columns - column);
    const T* next = column + width < block.columns ? b + block.panel_stride : block.b_next;
    Strip<T> strip{.b = b,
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

  block.finish();
}

template <class T>
GemmKernels<T> kernels_on() {
  return {hwy::TargetName(HWY_TARGET), kLanesOf<T>, kPanelWidth<T>, multiply<T>};
}

}  // namespace

const std::pair<GemmKernels<float>, GemmKernels<double>>* find_gemm_kernels() {
  static const std::pair kernels{kernels_on<float>(), kernels_on<double>()};
  return &kernels;
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_gemm_kernels);

template <class T>
const GemmKernels<T>& gemm_kernels() {
  return std::get<GemmKernels<T>>(*HWY_DYNAMIC_DISPATCH(find_gemm_kernels)());
}

template const GemmKernels<float>& gemm_kernels();
template const GemmKernels<double>& gemm_kernels();

}  // namespace graven::dnn::cpu::simd
#endif
