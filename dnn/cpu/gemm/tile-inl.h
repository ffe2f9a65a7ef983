// What the GEMMs share. Highway includes this once per target.
#if defined(GRAVEN_SIMD_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAVEN_SIMD_TILE_INL_H
#undef GRAVEN_SIMD_TILE_INL_H
#else
#define GRAVEN_SIMD_TILE_INL_H
#endif

#include <algorithm>

#include "dnn/cpu/gemm/tiles_simd.h"
#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {

template <class T>
inline constexpr int64_t kLineElements = 64 / sizeof(T);
template <class T>
inline constexpr T kNoBias[kTileVectors * kLanesOf<T>] = {};

// With AVX-512 each vector of padding would be a cache line to fetch, so panels are as narrow as their count
// allows. Elsewhere a panel is one line wide.
template <class T>
int64_t panel_width_for(int64_t columns) {
  const auto parts = [](int64_t whole, int64_t part) {
    return (std::max<int64_t>(whole, 1) + part - 1) / part;
  };
  const int64_t vectors = parts(columns, kLanesOf<T>);
  return (kIsAvx512 ? parts(vectors, parts(vectors, kTileVectors)) : kTileVectors) * kLanesOf<T>;
}

// Whether a tile of so many vectors knows the width of its panel when it is compiled.
template <int kVectors>
inline constexpr bool kHasFixedWidth = !kIsAvx512 || kVectors == kTileVectors;

template <int kVectors, class T>
HWY_INLINE int64_t panel_width_of(const BasicGemmBlock<T>& block) {
  return kHasFixedWidth<kVectors> ? kTileVectors * kLanesOf<T> : block.panel_width;
}

template <class T>
constexpr size_t last_lanes_of(int64_t columns) {
  return static_cast<size_t>(columns - 1) % kLanesOf<T> + 1;
}

// Tiles of nearly equal height, the taller ones first. One of a row or two would leave the multipliers
// waiting.
template <int kMostRows>
struct Tiling {
  explicit Tiling(int64_t rows)
      : count((rows + kMostRows - 1) / kMostRows), short_rows(rows / count), tall_count(rows % count) {}
  int64_t first_row(int64_t tile) const { return tile * short_rows + std::min(tile, tall_count); }

  // Calls run(tiles, rows of each) for each height.
  template <class Run>
  HWY_INLINE void for_each_height(Run run) const {
    if (tall_count > 0) run(tall_count, short_rows + 1);
    run(count - tall_count, short_rows);
  }

  int64_t count, short_rows, tall_count;
};

// Fetches the next panel into the second-level cache, evenly over the time that the tiles spend on this one.
template <class T>
struct Lookahead {
  // A tile reads `elements` of its panel between fetches.
  static HWY_INLINE Lookahead spread(const T* panel, int64_t elements, int64_t tiles) {
    const auto share = static_cast<uint32_t>(elements + tiles - 1) / static_cast<uint32_t>(tiles);
    const auto lines = static_cast<uint32_t>((share + kLineElements<T> - 1) / kLineElements<T>);
    return {panel, (share + lines - 1) / lines, lines};
  }

  // After at most so many elements.
  template <int64_t kMostElements>
  HWY_INLINE void fetch() {
    __builtin_prefetch(step(next, stride), 0, 2);
    if constexpr (kMostElements <= kLineElements<T>) return;
    for (int64_t line = 1; line < lines; ++line) __builtin_prefetch(step(next, stride), 0, 2);
  }

  const T* next;
  int64_t stride, lines;
};

// Where a run of tiles down one panel has got to.
template <class T>
struct Strip {
  int64_t tiles;
  size_t last_lanes;  // Of a row's last vector.
  const T* addend;
  T* out;
  Lookahead<T> ahead;
};

// The sums of a tile, in registers.
template <class T, int kRows, int kVectors>
struct Tile {
  VectorOf<T> sums[kRows][kVectors];

  // Starts to fetch the elements that `finish` will need.
  static HWY_INLINE void fetch_results(const Strip<T>& strip, int64_t stride) {
    const T* elements = strip.addend != nullptr ? strip.addend : strip.out;
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const T* row = step(elements, stride);
      GRAVEN_UNROLL
      for (int64_t i = 0; i < kVectors * kLanesOf<T>; i += kLineElements<T>) __builtin_prefetch(row + i);
    }
  }

  HWY_INLINE void start_from(const T* bias, size_t last_lanes) {
    GRAVEN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const T* from = bias + v * kLanesOf<T>;
      const VectorOf<T> first =
          v + 1 < kVectors || ends_whole(last_lanes) ? Whole().load(from) : Partial{last_lanes}.load(from);
      GRAVEN_UNROLL
      for (int r = 0; r < kRows; ++r) sums[r][v] = first;
    }
  }

  template <class ValueOfRow>
  HWY_INLINE void add_outer_product(ValueOfRow a, const T* b) {
    VectorOf<T> weights[kVectors];
    GRAVEN_UNROLL
    for (int v = 0; v < kVectors; ++v) weights[v] = hn::LoadU(kTag<T>, b + v * kLanesOf<T>);
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const VectorOf<T> value = hn::Set(kTag<T>, a(r));
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) add_product(sums[r][v], value, weights[v]);
    }
  }

  // Adds the addend, clamps and stores, and steps the strip past this tile.
  HWY_INLINE void finish(Strip<T>& strip, int64_t stride, const BasicActivation<T>& activation) {
    if (strip.addend != nullptr) {
      across(strip.addend, stride, strip.last_lanes,
             [](VectorOf<T>& sum, const T* from, auto access)
                 GRAVEN_INLINE_LAMBDA { sum += access.load(from); });
    }
    clamp_all(sums, activation.low, activation.high);
    across(strip.out, stride, strip.last_lanes,
           [](VectorOf<T> sum, T* to, auto access) GRAVEN_INLINE_LAMBDA { access.store(sum, to); });
  }

 private:
  // Calls visit(sum, address, access) for the tile's part of a matrix, and steps past it.
  template <class Pointer, class Visit>
  HWY_INLINE void across(Pointer& matrix, int64_t stride, size_t last_lanes, Visit visit) {
    const auto with_last = [&](auto access) GRAVEN_INLINE_LAMBDA {
      GRAVEN_UNROLL
      for (auto& row : sums) {
        const Pointer first = step(matrix, stride);
        GRAVEN_UNROLL
        for (int v = 0; v + 1 < kVectors; ++v) visit(row[v], first + v * kLanesOf<T>, Whole{});
        visit(row[kVectors - 1], first + (kVectors - 1) * kLanesOf<T>, access);
      }
    };
    ends_whole(last_lanes) ? with_last(Whole{}) : with_last(Partial{last_lanes});
  }

  static HWY_INLINE bool ends_whole(size_t last_lanes) {
    return kLanesOf<T> == 1 || (!kHasMasks && last_lanes == kLanesOf<T>);
  }
};

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
