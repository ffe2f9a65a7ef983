#include "dnn/cpu/simd/pairing.h"

#include <algorithm>
#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/simd/pairing.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
#if HWY_TARGET == HWY_SCALAR

const PairingKernels* find_pairing_kernels() {
  return nullptr;
}

#else
namespace {

constexpr int64_t kPanelWidth = kTileVectors * kLanes;

// The power of two at or below `size`, as long as its inverse is normal. An infinity or NaN stays unscaled.
template <class V>
HWY_INLINE V scale_of(V size) {
  const hn::DFromV<V> d;
  const V infinity = hn::Set(d, INFINITY);
  return hn::IfThenElse(size < infinity, hn::Min(hn::And(size, infinity), hn::Set(d, 0x1p126F)),
                        hn::Set(d, 1));
}

template <class V>
HWY_INLINE V inverse_of(V scale) {
  const hn::DFromV<V> d;
  return hn::IfThenZeroElse(scale == hn::Zero(d), hn::Set(d, 1) / scale);
}

// The largest of each becomes about 3, which makes the root mean square of usual weights about 1.
void balance_columns(float* columns, int64_t depth, const float* inverses, float* notes) {
  const auto at = [&](int64_t k) GRAVEN_INLINE_LAMBDA {
    return hn::LoadU(kFloats, columns + k * kPanelWidth) * splat(inverses[k]);
  };
  Vector largest = splat(0);
  for (int64_t k = 0; k < depth; k += 2)
    largest = hn::Max(largest, hn::Max(hn::Abs(at(k)), hn::Abs(at(k + 1))));
  const Vector scale = scale_of(largest * splat(0.5F));
  const Vector inverse = inverse_of(scale);
  Vector pairs = splat(0);
  for (int64_t k = 0; k < depth; k += 4) {
    const Vector x[] = {at(k) * inverse, at(k + 1) * inverse, at(k + 2) * inverse, at(k + 3) * inverse};
    pairs = hn::NegMulAdd(x[0], x[1], pairs);
    GRAVEN_UNROLL
    for (int i = 0; i < 4; ++i) hn::StoreU(x[i], kFloats, columns + (k + i) * kPanelWidth);
  }
  hn::StoreU(pairs, kFloats, notes + kPairsNote * kPanelWidth);
  hn::StoreU(scale, kFloats, notes + kScaleNote * kPanelWidth);
}

void balance_panels(float* rows, int64_t depth, int64_t panels, int64_t panel_stride, float* notes,
                    float* row_scales) {
  Vector largest[kMostPairedDepth];
  std::fill_n(largest, depth, splat(0));
  for (int64_t panel = 0; panel < panels; ++panel) {
    for (int64_t i = 0; i < depth * kPanelWidth; i += kLanes) {
      Vector& own = largest[i / kPanelWidth];
      own = hn::Max(own, hn::Abs(hn::LoadU(kFloats, rows + panel * panel_stride + i)));
    }
  }
  float inverses[kMostPairedDepth];
  for (int64_t k = 0; k < depth; ++k) {
    // Every other pair changes sign, or those of a row without negative values would add up to a large sum.
    const Vector scale = scale_of(hn::MaxOfLanes(kFloats, largest[k])) * splat(k % kPairedStep == 0 ? -1 : 1);
    row_scales[k] = hn::GetLane(scale);
    inverses[k] = hn::GetLane(inverse_of(scale));
  }
  for (int64_t panel = 0; panel < panels; ++panel) {
    for (int64_t first = panel * panel_stride, end = first + kPanelWidth; first < end; first += kLanes)
      balance_columns(rows + first, depth, inverses, notes + first);
  }
}

// A tile of the copy of A.
class RowTile {
 public:
  HWY_INLINE RowTile(float* values, int64_t depth) : values_(values), depth_(depth) { reset(); }

  // Appends a run of each row, times the scales of B's rows.
  HWY_INLINE void append(const float* const (&runs)[kPairedRows], const float* row_scales, int64_t count,
                         int64_t ahead) {
    for (int64_t k = 0; k < count; k += kPairedStep, filled_ += kPairedStep) {
      for_each_part(filled_, [&](int r, int64_t i, float* to) GRAVEN_INLINE_LAMBDA {
        if (i == 0) __builtin_prefetch(runs[r] + k + ahead);
        take(r, hn::LoadU(kParts, runs[r] + k + i) * hn::LoadU(kParts, row_scales + k + i), to);
      });
    }
  }

  // The root mean square of each row becomes about 1.
  HWY_INLINE void balance() {
    Quad scales = hn::Set(kQuad, 1);
    Quad squares = totals(squares_);
    if (!hn::AllTrue(kQuad, hn::And(squares > hn::Set(kQuad, 0x1p-100F), squares < hn::Set(kQuad, 0x1p100F))))
        [[unlikely]] {
      scales = bring_into_range();
      squares = totals(squares_);
    }
    const Quad finer = scale_of(hn::Sqrt(squares * hn::Set(kQuad, 2 / static_cast<float>(depth_))));
    const Quad inverses = inverse_of(finer);
    divide(inverses, [](int, Part x, float* to) GRAVEN_INLINE_LAMBDA { hn::StoreU(x, kParts, to); });
    float* notes = values_ + kPairedRows * depth_;
    hn::StoreU(totals<true>(pairs_) * inverses * inverses, kQuad, notes + kPairsNote * kPairedRows);
    hn::StoreU(scales * finer, kQuad, notes + kScaleNote * kPairedRows);
  }

 private:
  static constexpr hn::CappedTag<float, kPairedStep> kParts{};
  static constexpr hn::FixedTag<float, kPairedRows> kQuad{};
  using Part = hn::Vec<decltype(kParts)>;
  using Quad = hn::Vec<decltype(kQuad)>;  // A lane per row.

  HWY_INLINE void reset() {
    GRAVEN_UNROLL
    for (int r = 0; r < kPairedRows; ++r) squares_[r] = pairs_[r] = hn::Zero(kParts);
  }

  // Calls visit(row, offset in the step, address) for the step that starts at k.
  template <class Visit>
  HWY_INLINE void for_each_part(int64_t k, Visit visit) {
    GRAVEN_UNROLL
    for (int64_t i = 0; i < kPairedStep; i += hn::MaxLanes(kParts)) {
      GRAVEN_UNROLL
      for (int r = 0; r < kPairedRows; ++r) visit(r, i, values_ + k * kPairedRows + r * kPairedStep + i);
    }
  }

  HWY_INLINE void take(int r, Part x, float* to) {
    hn::StoreU(x, kParts, to);
    squares_[r] = hn::MulAdd(x, x, squares_[r]);
    pairs_[r] = hn::NegMulAdd(x, hn::Shuffle2301(x), pairs_[r]);
  }

  template <class Store>
  HWY_INLINE void divide(Quad inverses, Store store) {
    float factors[kPairedRows];
    hn::StoreU(inverses, kQuad, factors);
    for (int64_t k = 0; k < depth_; k += kPairedStep) {
      for_each_part(k, [&](int r, int64_t, float* at) GRAVEN_INLINE_LAMBDA {
        store(r, hn::LoadU(kParts, at) * hn::Set(kParts, factors[r]), at);
      });
    }
  }

  // Of all lanes, or of the first of every four.
  template <bool kFirstOfFour = false>
  static HWY_INLINE Quad totals(const Part (&sums)[kPairedRows]) {
    Quad rows[kPairedRows];
    GRAVEN_UNROLL
    for (int r = 0; r < kPairedRows; ++r) {
#if HWY_MAX_BYTES > 16
      rows[r] = hn::LowerHalf(kQuad, sums[r]) + hn::UpperHalf(kQuad, sums[r]);
#else
      rows[r] = sums[r];
#endif
    }
    Quad even = hn::InterleaveLower(kQuad, rows[0], rows[2]);
    Quad odd = hn::InterleaveLower(kQuad, rows[1], rows[3]);
    if (kFirstOfFour) return hn::InterleaveLower(kQuad, even, odd);
    even += hn::InterleaveUpper(kQuad, rows[0], rows[2]);
    odd += hn::InterleaveUpper(kQuad, rows[1], rows[3]);
    return hn::InterleaveLower(kQuad, even, odd) + hn::InterleaveUpper(kQuad, even, odd);
  }

  // For rows whose squares overflow or vanish. Gives what each was divided by.
  HWY_INLINE Quad bring_into_range() {
    Part sizes[kPairedRows] = {};
    for (int64_t k = 0; k < depth_; k += kPairedStep) {
      for_each_part(k, [&](int r, int64_t, const float* at) GRAVEN_INLINE_LAMBDA {
        sizes[r] = hn::Max(sizes[r], hn::Abs(hn::LoadU(kParts, at)));
      });
    }
    float largest[kPairedRows];
    for (int r = 0; r < kPairedRows; ++r) largest[r] = hn::GetLane(hn::MaxOfLanes(kParts, sizes[r]));
    const Quad scales = scale_of(hn::LoadU(kQuad, largest));
    reset();
    divide(inverse_of(scales), [&](int r, Part x, float* to) GRAVEN_INLINE_LAMBDA { take(r, x, to); });
    return scales;
  }

  float* values_;
  int64_t depth_, filled_ = 0;
  Part squares_[kPairedRows], pairs_[kPairedRows];
};

void copy_rows(const GemmBlock& block, int64_t begin, int64_t end, const float* row_scales, float* values) {
  const int64_t first_segment = begin / block.depth;
  for (int64_t first = 0; first < block.rows; first += kPairedRows, values += paired_tile_size(end - begin)) {
    RowTile tile(values, end - begin);
    for (int64_t segment = first_segment, k = begin; k < end; ++segment) {
      const int64_t count = std::min(end, (segment + 1) * block.depth) - k;
      const auto run_of = [&](int64_t row) GRAVEN_INLINE_LAMBDA {
        return block.run_of(std::min(row, block.rows - 1), segment) + (k - segment * block.depth);
      };
      const float* runs[] = {run_of(first), run_of(first + 1), run_of(first + 2), run_of(first + 3)};
      tile.append(runs, row_scales + k, count, run_of(first + kPairedRows) - runs[0]);
      k += count;
    }
    tile.balance();
  }
}

// Unless it is whole, it may reach beyond the last row and column of the result.
template <int kRows, int kVectors, bool kIsWhole>
struct Tile {
  Vector sums[kRows][kVectors];

  // Calls visit(sum, address, access) for the part of a matrix that the tile covers, and steps past it.
  template <class T, class Visit>
  HWY_INLINE void across(T*& matrix, int64_t stride, int64_t rows, int64_t columns, Visit visit) {
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      if (!kIsWhole && r >= rows) break;
      T* row = step(matrix, stride);
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const int64_t left = columns - v * kLanes;
        kIsWhole || v + 1 < kVectors || left == kLanes
            ? visit(sums[r][v], row + v * kLanes, Whole{})
            : visit(sums[r][v], row + v * kLanes, Partial{static_cast<size_t>(left)});
      }
    }
  }

  // Calls visit(sum, the note of its row, that of its columns, its first column).
  template <class Visit>
  HWY_INLINE void with_note(Note note, const float* a_notes, const float* b_notes, Visit visit) {
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        visit(sums[r][v], splat(a_notes[note * kPairedRows + r]),
              hn::LoadU(kFloats, b_notes + note * kPanelWidth + v * kLanes), v * kLanes);
      }
    }
  }

  // One term, or two in one multiplication.
  template <int kTerms>
  HWY_INLINE void add_terms(const float* a, const float* b) {
    Vector weights[kTerms][kVectors];
    GRAVEN_UNROLL
    for (int i = 0; i < kTerms * kVectors; ++i)
      weights[i / kVectors][i % kVectors] =
          hn::LoadU(kFloats, b + i / kVectors * kPanelWidth + i % kVectors * kLanes);
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vector first = splat(a[r * kPairedStep]);
      const Vector last = splat(a[r * kPairedStep + kTerms - 1]);
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        kTerms == 1 ? add_product(sums[r][v], first, weights[0][v])
                    : add_product(sums[r][v], first + weights[kTerms - 1][v], last + weights[0][v]);
      }
    }
  }

  HWY_INLINE void add_four_terms(const float* a, const float* b) {
    add_terms<2>(a, b);
    add_terms<1>(a + 2, b + 2 * kPanelWidth);
    add_terms<1>(a + 3, b + 3 * kPanelWidth);
  }

  // Leaves `a` at its notes.
  HWY_INLINE void add_chunk(const float*& a, const float* b, int64_t depth, const float*& ahead,
                            int64_t ahead_step) {
    // A single row has too few sums to keep the multipliers busy, so it gets a second set.
    Tile other{};
    const float* end = a + kPairedRows * depth;
    do {
      // A single row reads the weights in order, at a pace that the processor follows better by itself.
      if (kRows > 1) {
        __builtin_prefetch(ahead + 16, 0, 2);
        __builtin_prefetch(step(ahead, ahead_step), 0, 2);
      }
      add_four_terms(a, b);
      if constexpr (kRows == 1) {
        other.add_four_terms(a + 4, b + 4 * kPanelWidth);
      } else {
        add_four_terms(a + 4, b + 4 * kPanelWidth);
      }
      step(a, kPairedStep * kPairedRows);
      step(b, kPairedStep * kPanelWidth);
    } while (a != end);
    GRAVEN_UNROLL
    for (int v = 0; v < kVectors && kRows == 1; ++v) sums[0][v] += other.sums[0][v];
  }
};

template <int kRows, int kVectors, bool kIsWhole>
HWY_NOINLINE void multiply_tiles(const GemmBlock& block, const float* b_notes, int64_t first_row,
                                 int64_t end_row) {
  const bool clamps = block.activation.low != -INFINITY || block.activation.high != INFINITY;
  const int64_t depth = block.depth;
  const int64_t stride = block.out_stride;
  // Each step fetches up to two lines of the panel that follows into the second-level cache.
  const int64_t tiles = std::max<int64_t>(1, block.rows / kPairedRows);
  const int64_t ahead_step = std::min<int64_t>(32, (kPairedStep * kPanelWidth + tiles - 1) / tiles);
  const float* ahead = block.b_next + first_row / kPairedRows * depth / kPairedStep * ahead_step;
  float own_bias[kPanelWidth] = {};
  if (!kIsWhole && block.bias != nullptr) std::copy_n(block.bias, block.columns, own_bias);
  const float* bias = kIsWhole && block.bias != nullptr ? block.bias : own_bias;
  const float* a = block.a + first_row / kPairedRows * paired_tile_size(depth);
  const float* addend = block.addend != nullptr ? block.addend + first_row * stride : nullptr;
  float* out = block.out + first_row * stride;

  for (int64_t rows = end_row - first_row; rows > 0; rows -= kPairedRows, a += paired_tile_size(0)) {
    Tile<kRows, kVectors, kIsWhole> tile;
    tile.with_note(kPairsNote, a + kPairedRows * depth, b_notes,
                   [](Vector& sum, Vector of_row, Vector of_columns, int64_t)
                       GRAVEN_INLINE_LAMBDA { sum = of_row + of_columns; });
    const float* fetched = addend != nullptr ? addend : out;
    tile.across(fetched, stride, rows, block.columns,
                [](Vector&, const float* at, auto) GRAVEN_INLINE_LAMBDA { __builtin_prefetch(at); });
    tile.add_chunk(a, block.b, depth, ahead, ahead_step);
    tile.with_note(kScaleNote, a, b_notes,
                   [bias](Vector& sum, Vector of_row, Vector of_columns, int64_t column)
                       GRAVEN_INLINE_LAMBDA {
                         sum = hn::MulAdd(sum * of_columns, of_row, hn::LoadU(kFloats, bias + column));
                       });
    if (addend != nullptr) {
      tile.across(addend, stride, rows, block.columns,
                  [](Vector& sum, const float* from, auto access)
                      GRAVEN_INLINE_LAMBDA { sum += access.load(from); });
    }
    const Vector low = splat(block.activation.low);
    const Vector high = splat(block.activation.high);
    tile.across(out, stride, rows, block.columns,
                [=](Vector& sum, float* to, auto access)
                    GRAVEN_INLINE_LAMBDA { access.store(clamps ? clamp(sum, low, high) : sum, to); });
  }
}

void multiply_panel(const GemmBlock& block, const float* notes) {
  static constexpr auto kByVectors = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{&multiply_tiles<kPairedRows, kIndex + 1, false>...};
  }(std::make_integer_sequence<int, kTileVectors>());
  const auto any_tiles = kByVectors[(block.columns - 1) / kLanes];
  if (block.columns < kPanelWidth) return any_tiles(block, notes, 0, block.rows);
  const int64_t left_over = block.rows % kPairedRows;
  multiply_tiles<kPairedRows, kTileVectors, true>(block, notes, 0, block.rows - left_over);
  if (left_over > 0)
    (left_over == 1 ? multiply_tiles<1, kTileVectors, true> : any_tiles)(block, notes, block.rows - left_over,
                                                                         block.rows);
}

}  // namespace

const PairingKernels* find_pairing_kernels() {
  static constexpr PairingKernels kKernels{balance_panels, copy_rows, multiply_panel};
  return &kKernels;
}

#endif
}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_pairing_kernels);

const PairingKernels* pairing_kernels() {
  return HWY_DYNAMIC_DISPATCH(find_pairing_kernels)();
}

}  // namespace graven::dnn::cpu::simd
#endif
