#include "dnn/cpu/gemm/tiles_simd.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/gemm/tiles_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/gemm/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

// Doubles and the fallback without vectors are not worth the size.
template <class T>
constexpr int kUnroll = std::is_same_v<T, float> && kLanes > 1 ? 4 : 1;

// With AVX-512, Intel's cores do not fetch a panel that outgrows the first-level cache in time by themselves.
// The distance is a whole number of terms at any width.
constexpr int64_t kMostHeldBytes = 32 << 10;
template <class T, int kRows>
constexpr bool kCanFetch = kIsAvx512 && std::is_same_v<T, float> && kRows > 3;
template <class T>
constexpr int64_t kFetchDistance = 24 * kLanesOf<T>;

// `ends` points past each run, so that one index counts up to zero.
template <bool kFetches, class T, int kRows, int kVectors>
HWY_INLINE void add_runs(Tile<T, kRows, kVectors>& tile, const T* const (&ends)[kRows], int64_t k_count,
                         const T*& b, int64_t width, Lookahead<T>& ahead) {
  const auto add_term = [&](int64_t k, const T* weights) GRAVEN_INLINE_LAMBDA {
    if constexpr (kFetches) {
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) __builtin_prefetch(weights + kFetchDistance<T> + v * kLanesOf<T>);
    }
    tile.add_outer_product([&](int r) GRAVEN_INLINE_LAMBDA { return ends[r][k]; }, weights);
  };
  // Around a loop of one term, GCC spills the sums of a tile that needs most of 16 registers.
  constexpr int kTerms =
      kRegisters == 16 && kLanes > 1 && kRows >= kTileRows - 1 && kVectors == kTileVectors ? 4 : kUnroll<T>;
  int64_t k = -k_count;
  for (; k <= -kTerms; k += kTerms) {
    GRAVEN_UNROLL
    for (int u = 0; u < kTerms; u += kUnroll<T>)
      ahead.template fetch<kUnroll<T> * kTileVectors * kLanesOf<T>>();
    const T* weights = kHasFixedWidth<kVectors> ? step(b, kTerms * width) : nullptr;
    GRAVEN_UNROLL
    for (int u = 0; u < kTerms; ++u)
      add_term(k + u, kHasFixedWidth<kVectors> ? weights + u * width : step(b, width));
  }
  for (; kTerms > 1 && k != 0; step(k, 1)) add_term(k, step(b, width));
}

template <class T>
HWY_INLINE bool are_all_equal(const T* values, int count) {
  bool equal = true;
  GRAVEN_UNROLL
  for (int i = count - 1; i > 0; --i) equal = equal && values[i] == values[0];
  return equal;
}

// One panel, and what goes with its columns.
template <class T>
struct Panel {
  const T* b;
  const T* bias;
  int64_t next_row = 0;
  Strip<T> strip;
};

template <class T, int kRows, int kVectors, bool kIndirect, bool kFetches>
HWY_NOINLINE void multiply_tiles(const BasicGemmBlock<T>& block, Panel<T>& panel) {
  const int64_t k_count = block.k;
  const int64_t a_stride = block.a_stride;
  const int64_t width = panel_width_of<kVectors>(block);
  const int64_t out_stride = block.out_stride;
  const T* a = kIndirect ? nullptr : block.a + panel.next_row * a_stride + k_count;
  const T* const* a_runs = kIndirect ? block.a_runs + panel.next_row : nullptr;
  panel.next_row += panel.strip.tiles * kRows;

  Strip<T> strip = panel.strip;  // A copy, which the stores below cannot alias.
  for (; strip.tiles > 0; --strip.tiles) {
    Tile<T, kRows, kVectors> tile;
    tile.fetch_results(strip, out_stride);
    tile.start_from(panel.bias, strip.last_lanes);
    const T* b = panel.b;
    const T* ends[kRows];
    if constexpr (kIndirect) {
      const T* const* runs = step(a_runs, kRows);
      const int64_t to_end = block.a_offset + k_count;
      for (int64_t segment = block.segments; segment > 0; --segment, runs += a_stride) {
        if (runs[0] == block.zeros && are_all_equal(runs, kRows)) [[unlikely]] {
          b += k_count * width;
          continue;
        }
        GRAVEN_UNROLL
        for (int r = 0; r < kRows; ++r) ends[r] = runs[r] + to_end;
        add_runs<kFetches>(tile, ends, k_count, b, width, strip.ahead);
      }
    } else {
      GRAVEN_UNROLL
      for (int r = 0; r < kRows; ++r) ends[r] = step(a, a_stride);
      add_runs<kFetches>(tile, ends, k_count, b, width, strip.ahead);
    }
    tile.finish(strip, out_stride, block.activation);
  }
  panel.strip = strip;
}

template <class T, bool kIndirect, bool kFetches, int kRows, int kVectors>
constexpr auto tile_function() {
  constexpr bool kDoesFetch = kFetches && kCanFetch<T, kRows>;
  return &multiply_tiles<T, kRows, kVectors, kIndirect, kDoesFetch>;
}

template <class T, bool kIndirect, bool kFetches, size_t... kIndex>
constexpr auto tile_functions(std::index_sequence<kIndex...>) {
  return std::array{
      tile_function<T, kIndirect, kFetches, kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>()...};
}

template <class T>
void multiply(const BasicGemmBlock<T>& block) {
  constexpr auto kShapes = std::make_index_sequence<size_t{kTileRows} * kTileVectors>();
  static constexpr std::array kFunctions{
      tile_functions<T, false, false>(kShapes), tile_functions<T, false, true>(kShapes),
      tile_functions<T, true, false>(kShapes), tile_functions<T, true, true>(kShapes)};
  const int64_t panel_width = panel_width_of<1>(block);
  const bool fetches = block.segments * block.k * panel_width * int64_t{sizeof(T)} > kMostHeldBytes;
  const auto& functions = kFunctions[(block.a_runs != nullptr ? 2 : 0) + (fetches ? 1 : 0)];
  const Tiling<kTileRows> tiling(block.m);
  auto ahead = Lookahead<T>::spread(nullptr, kUnroll<T> * panel_width, tiling.count);

  const T* b = block.b;
  for (int64_t column = 0; column < block.n; column += panel_width, b += block.panel_stride) {
    const int64_t width = std::min(panel_width, block.n - column);
    ahead.next = column + width < block.n ? b + block.panel_stride : block.b_next;
    Panel<T> panel{.b = b,
                   .bias = block.bias != nullptr ? block.bias + column : kNoBias<T>,
                   .strip = {.last_lanes = last_lanes_of<T>(width),
                             .addend = block.addend != nullptr ? block.addend + column : nullptr,
                             .out = block.out + column,
                             .ahead = ahead.next != nullptr ? ahead : Lookahead<T>{b, 0, 1}}};
    tiling.for_each_height([&](int64_t tiles, int64_t rows) HWY_ATTR {
      panel.strip.tiles = tiles;
      functions[(rows - 1) * kTileVectors + (width - 1) / kLanesOf<T>](block, panel);
    });
  }
  block.finish();
}

template <class T>
GemmKernels<T> kernels_on() {
  if constexpr (!kHasDType<T>) {
    return {};
  } else {
    return {hwy::TargetName(HWY_TARGET), kLanesOf<T>, panel_width_for<T>, multiply<T>};
  }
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
