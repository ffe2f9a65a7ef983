// Scales and lays out both operands of a paired product. Highway includes this once per target.
#if defined(GRAVEN_SIMD_PAIRED_OPERANDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAVEN_SIMD_PAIRED_OPERANDS_INL_H
#undef GRAVEN_SIMD_PAIRED_OPERANDS_INL_H
#else
#define GRAVEN_SIMD_PAIRED_OPERANDS_INL_H
#endif

#include <algorithm>
#include <bit>
#include <span>

#include "dnn/cpu/simd/pairing.h"
#include "dnn/cpu/simd/tile-inl.h"

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {

// Beside the sums, the registers hold two terms of B and two of A.
inline constexpr int kPanelVectors = 2, kMostRows = kRegisters == 32 ? 12 : 5;
inline constexpr int64_t kPanelWidth = kPanelVectors * kLanes;
// Of a period. More are no faster.
inline constexpr int kPairs = kRegisters == 32 ? 4 : 3;
inline constexpr int kPairedTerms = 2 * kPairs;
// A weight loses as many bits as it lies below the largest of its column. This bounds their average.
inline constexpr float kMostLostBits = 7;
// The note of a panel that would lose more, and whose terms are therefore taken one by one.
inline constexpr float kNoPairs = INFINITY;

// The power of two at or below `size`, as long as its inverse is normal. An infinity or NaN stays unscaled.
HWY_INLINE Vector scale_of(Vector size) {
  const Vector infinity = splat(INFINITY);
  return hn::IfThenElse(size < infinity, hn::Min(hn::And(size, infinity), splat(0x1p126F)), splat(1));
}

HWY_INLINE Vector inverse_of(Vector scale) {
  return hn::IfThenZeroElse(scale == splat(0), splat(1) / scale);
}

// Roughly the binary logarithm of a size, plus a constant: its exponent, and its mantissa as the fraction.
HWY_INLINE Vector level_of(Vector size) {
  return hn::ConvertTo(kFloats, hn::BitCast(hn::RebindToSigned<Floats>(), size)) * splat(0x1p-23F);
}

// Of two sizes. A NaN counts as the largest of all.
HWY_INLINE Vector larger(Vector a, Vector b) {
  const hn::RebindToSigned<Floats> bits;
  return hn::BitCast(kFloats, hn::Max(hn::BitCast(bits, a), hn::BitCast(bits, b)));
}

// The largest of each becomes about 3, which makes the root mean square of usual weights about 1. Gives
// whether all of them are even enough to be paired.
inline bool balance_columns(float* columns, int64_t depth, const float* inverses, float* notes) {
  const auto at = [&](int64_t k) GRAVEN_INLINE_LAMBDA {
    return hn::LoadU(kFloats, columns + k * kPanelWidth) * splat(inverses[k]);
  };
  Vector largest = splat(0);
  Vector levels = splat(0);
  for (int64_t k = 0; k < depth; k += 2) {
    const Vector first = hn::Abs(at(k));
    const Vector second = hn::Abs(at(k + 1));
    largest = larger(largest, larger(first, second));
    levels += level_of(first) + level_of(second);
  }
  const Vector scale = scale_of(largest * splat(0.5F));
  const Vector inverse = inverse_of(scale);
  for (int64_t k = 0; k < depth; ++k) hn::StoreU(at(k) * inverse, kFloats, columns + k * kPanelWidth);
  hn::StoreU(scale, kFloats, notes + kScaleNote * kPanelWidth);
  const Vector mean_level = levels / splat(static_cast<float>(depth));
  return hn::AllTrue(kFloats, level_of(largest) - mean_level < splat(kMostLostBits));
}

// Sums up the pairs, and leaves each of their vectors as its difference from the one to the left.
inline void chain_pairs(float* panel, int64_t depth, float* notes) {
  for (int64_t column = kPanelWidth - kLanes; column >= 0; column -= kLanes) {
    Vector pairs = splat(0);
    for (int64_t period = 0; period + kPairedPeriod <= depth; period += kPairedPeriod) {
      GRAVEN_UNROLL
      for (int64_t k = 0; k < kPairedTerms; ++k) {
        float* at = panel + (period + k) * kPanelWidth + column;
        const Vector x = hn::LoadU(kFloats, at);
        if (k % 2 == 0) pairs = hn::NegMulAdd(x, hn::LoadU(kFloats, at + kPanelWidth), pairs);
        if (column > 0) hn::StoreU(x - hn::LoadU(kFloats, at - kLanes), kFloats, at);
      }
    }
    hn::StoreU(pairs, kFloats, notes + kPairsNote * kPanelWidth + column);
  }
}

// In proportion to the geometric mean of each row, which neither a large column nor a large weight distorts.
// The largest scale is about the largest weight, so that A times the scales has the range of the products.
inline void find_row_scales(const float* rows, int64_t depth, int64_t panels, int64_t panel_stride,
                            float* scales) {
  struct Tally {
    Vector levels, count;
  } tallies[kMostPairedDepth];
  std::fill_n(tallies, depth, Tally{splat(0), splat(0)});
  Vector largest = splat(0);
  for (int64_t panel = 0; panel < panels; ++panel) {
    for (int64_t i = 0; i < depth * kPanelWidth; i += kLanes) {
      const Vector level = level_of(hn::Abs(hn::LoadU(kFloats, rows + panel * panel_stride + i)));
      Tally& tally = tallies[i / kPanelWidth];
      tally.levels += level;
      tally.count += hn::Min(level, splat(1));
      largest = hn::Max(largest, hn::IfThenElseZero(level < level_of(splat(INFINITY)), level));
    }
  }
  for (int64_t k = 0; k < depth; ++k)
    scales[k] = sum_of_lanes(tallies[k].levels) / std::max(1.0F, sum_of_lanes(tallies[k].count));
  const float shift =
      hn::GetLane(hn::MaxOfLanes(kFloats, largest)) - *std::max_element(scales, scales + depth);
  for (float& scale : std::span(scales, depth)) {
    const auto exponent = static_cast<uint32_t>(std::clamp(scale + shift, 1.0F, 253.0F));
    scale = scale == 0 ? 0 : std::bit_cast<float>(exponent << 23);
  }
}

inline void balance_panels(float* rows, int64_t depth, int64_t panels, int64_t panel_stride, float* notes,
                           float* row_scales) {
  find_row_scales(rows, depth, panels, panel_stride, row_scales);
  float inverses[kMostPairedDepth];
  for (int64_t k = 0; k < depth; ++k) {
    // Every other pair changes sign, or those of a row without negative values would add up to a large sum.
    if (k % 2 == 0 && (k / 2 + k / kPairedPeriod) % 2 == 0) row_scales[k] = -row_scales[k];
    inverses[k] = row_scales[k] == 0 ? 0 : 1 / row_scales[k];
  }
  for (int64_t panel = 0; panel < panels; ++panel, rows += panel_stride, notes += panel_stride) {
    bool is_even = true;
    for (int64_t first = 0; first < kPanelWidth; first += kLanes)
      is_even &= balance_columns(rows + first, depth, inverses, notes + first);
    if (is_even) {
      chain_pairs(rows, depth, notes);
    } else {
      std::fill_n(notes + kPairsNote * kPanelWidth, kPanelWidth, kNoPairs);
    }
  }
}

// Copies a row of A, times the scales of B's rows, and gives the sum of its squares.
HWY_INLINE float gather_row(const GemmBlock& block, int64_t row, int64_t segment, int64_t first,
                            int64_t depth, const float* row_scales, float* values) {
  Vector squares = splat(0);
  for (int64_t done = 0; done < depth; ++segment, first = 0) {
    const int64_t count = std::min(depth - done, block.depth - first);
    const float* run = block.run_of(row, segment) + first;
    const float* later = block.run_of(std::min(row + kMostRows, block.rows - 1), segment) + first;
    squares += combine_terms(
        count, 0,
        [&](int64_t k, auto access) GRAVEN_INLINE_LAMBDA {
          __builtin_prefetch(later + k, 0, 2);
          const Vector x = access.load(run + k) * access.load(row_scales + done + k);
          hn::StoreU(x, kFloats, values + done + k);
          return x * x;
        },
        [](Vector a, Vector b) GRAVEN_INLINE_LAMBDA { return a + b; });
    done += count;
  }
  return sum_of_lanes(squares);
}

// For a row whose squares overflow or vanish: divides it by about its largest value, which it gives.
inline float bring_into_range(float* values, int64_t depth, float& squares) {
  const Vector scale = scale_of(largest_term(
      depth, [&](int64_t k, auto access) GRAVEN_INLINE_LAMBDA { return hn::Abs(access.load(values + k)); }));
  const Vector inverse = inverse_of(scale);
  Vector sum = splat(0);
  for_each_vector(depth, [&](int64_t k, auto access) GRAVEN_INLINE_LAMBDA {
    const Vector x = access.load(values + k) * inverse;
    access.store(x, values + k);
    sum = hn::MulAdd(x, x, sum);
  });
  squares = sum_of_lanes(sum);
  return hn::GetLane(scale);
}

// Scales a row into its places in a tile, and gives its note of pairs.
HWY_INLINE float place_row(const float* values, int64_t depth, Vector factor, float* to,
                           int64_t period_stride) {
  const hn::RebindToSigned<Floats> indices;
  const auto is_even = hn::And(hn::Iota(indices, 0), hn::Set(indices, 1)) == hn::Zero(indices);
  const auto leads_pair = hn::And(hn::RebindMask(kFloats, is_even), hn::FirstN(kFloats, kPairedTerms));
  Vector pairs = splat(0);
  for (; depth >= kPairedPeriod; depth -= kPairedPeriod, values += kPairedPeriod, to += period_stride) {
    GRAVEN_UNROLL
    for (int64_t k = 0; k < kPairedPeriod; k += kLanes) {
      const Vector x = hn::LoadU(kFloats, values + k) * factor;
      hn::StoreU(x, kFloats, to + k);
      if (k == 0) pairs = hn::NegMulAdd(hn::IfThenElseZero(leads_pair, x), hn::Shuffle2301(x), pairs);
    }
  }
  if (depth > 0) hn::StoreU(hn::LoadU(kFloats, values) * factor, kFloats, to);
  return sum_of_lanes(pairs);
}

// The root mean square of each row becomes about 1.
inline void copy_rows(const GemmBlock& block, int64_t begin, int64_t end, const float* row_scales,
                      float* copy) {
  const int64_t depth = end - begin;
  const int64_t segment = begin / block.depth;
  const Tiling<kMostRows> tiling(block.rows);
  HWY_ALIGN float values[kMostRows][kMostPairedDepth + kLanes];
  for (int64_t tile = 0; tile < tiling.count; ++tile) {
    const int64_t first_row = tiling.first_row(tile);
    const int64_t rows = tiling.first_row(tile + 1) - first_row;
    // A lane for each row.
    HWY_ALIGN float squares[kLanes] = {};
    HWY_ALIGN float coarse[kLanes] = {};
    HWY_ALIGN float inverses[kLanes];
    for (int64_t r = 0; r < rows; ++r) {
      squares[r] = gather_row(block, first_row + r, segment, begin - segment * block.depth, depth,
                              row_scales + begin, values[r]);
      const bool is_in_range = squares[r] > 0x1p-100F && squares[r] < 0x1p100F;
      coarse[r] = is_in_range ? 1 : bring_into_range(values[r], depth, squares[r]);
    }
    const Vector scales =
        scale_of(hn::Sqrt(hn::Load(kFloats, squares) * splat(2 / static_cast<float>(depth))));
    hn::Store(inverse_of(scales), kFloats, inverses);
    hn::StoreU(scales * hn::Load(kFloats, coarse), kFloats, copy + kScaleNote * kPairedPeriod);
    for (int64_t r = 0; r < rows; ++r) {
      copy[kPairsNote * kPairedPeriod + r] =
          place_row(values[r], depth, splat(inverses[r]), copy + (kNoteCount + r) * kPairedPeriod,
                    rows * kPairedPeriod);
    }
    copy += paired_tile_size(rows, depth);
  }
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
