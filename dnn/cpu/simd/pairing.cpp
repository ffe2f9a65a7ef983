#include "dnn/cpu/simd/pairing.h"

#include <algorithm>
#include <array>
#include <tuple>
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
  for (int64_t k = 0; k < depth; ++k) hn::StoreU(at(k) * inverse, kFloats, columns + k * kPanelWidth);
  hn::StoreU(scale, kFloats, notes + kScaleNote * kPanelWidth);
}

// Sums up the pairs, and leaves each of their vectors as its difference from the one to the left.
void chain_pairs(float* panel, int64_t depth, float* notes) {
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
    const bool flips = k % 2 == 0 && (k / 2 + k / kPairedPeriod) % 2 == 0;
    const Vector scale = scale_of(hn::MaxOfLanes(kFloats, largest[k])) * splat(flips ? -1 : 1);
    row_scales[k] = hn::GetLane(scale);
    inverses[k] = hn::GetLane(inverse_of(scale));
  }
  for (int64_t panel = 0; panel < panels; ++panel) {
    for (int64_t first = panel * panel_stride, end = first + kPanelWidth; first < end; first += kLanes)
      balance_columns(rows + first, depth, inverses, notes + first);
    chain_pairs(rows + panel * panel_stride, depth, notes + panel * panel_stride);
  }
}

// Tiles of nearly equal height, the taller ones first.
struct Tiling {
  explicit Tiling(int64_t rows)
      : count((rows + kPairedRows - 1) / kPairedRows), short_rows(rows / count), tall_count(rows % count) {}
  int64_t first_row(int64_t tile) const { return tile * short_rows + std::min(tile, tall_count); }

  int64_t count, short_rows, tall_count;
};

// Where term k of a row lies in a tile of the copy.
constexpr int64_t place_of(int row, int64_t k) {
  return (k - k % kPairedStep) * kPairedRows + row * kPairedStep + k % kPairedStep;
}

// Fills a tile of the copy of A.
class TileCopy {
 public:
  HWY_INLINE TileCopy(float* values, int64_t depth) : values_(values), depth_(depth) { restart(); }

  // Appends a run of each row, times the scales of B's rows. The next tile's runs lie about `ahead` further
  // on.
  HWY_INLINE void append(const float* const (&runs)[kPairedRows], const float* row_scales, int64_t count,
                         int64_t ahead) {
    for (int64_t k = 0; k < count; k += kPairedStep) {
      take_step([&](int r, int64_t i, const float*) GRAVEN_INLINE_LAMBDA {
        if (i == 0 && starts_period()) __builtin_prefetch(runs[r] + k + ahead);
        return hn::LoadU(kParts, runs[r] + k + i) * hn::LoadU(kParts, row_scales + k + i);
      });
    }
  }

  // The root mean square of each row becomes about 1.
  HWY_INLINE void balance() {
    float* notes = values_ + kPairedRows * depth_;
    float coarse[kPairedRows];
    Part squares[kPairedRows];
    if (add_up_squares(squares)) [[likely]] {
      std::fill_n(coarse, kPairedRows, 1.0F);
    } else {
      bring_into_range(coarse);
      add_up_squares(squares);
    }
    const Part share = hn::Set(kParts, 2 / static_cast<float>(depth_));
    Part inverses[kPairedRows];
    GRAVEN_UNROLL
    for (int r = 0; r < kPairedRows; ++r) {
      const Part scale = scale_of(hn::Sqrt(squares[r] * share));
      inverses[r] = inverse_of(scale);
      notes[kScaleNote * kPairedStep + r] = coarse[r] * hn::GetLane(scale);
      notes[kPairsNote * kPairedStep + r] =
          hn::GetLane(hn::SumOfLanes(kParts, pairs_[r]) * inverses[r] * inverses[r]);
    }
    for (int64_t k = 0; k < depth_; k += kPairedStep) {
      for_each_part(k, [&](int r, int64_t, float* at) GRAVEN_INLINE_LAMBDA {
        hn::StoreU(hn::LoadU(kParts, at) * inverses[r], kParts, at);
      });
    }
  }

 private:
  static constexpr hn::CappedTag<float, kPairedStep> kParts{};
  using Part = hn::Vec<decltype(kParts)>;

  HWY_INLINE void restart() {
    filled_ = 0;
    GRAVEN_UNROLL
    for (int r = 0; r < kPairedRows; ++r) squares_[r] = pairs_[r] = hn::Zero(kParts);
  }

  HWY_INLINE bool starts_period() const {
    return (filled_ & kPairedStep) == 0 && filled_ + kPairedStep < depth_;
  }

  // Calls visit(row, offset in the step, address) for the step that starts at k.
  template <class Visit>
  HWY_INLINE void for_each_part(int64_t k, Visit visit) {
    GRAVEN_UNROLL
    for (int64_t i = 0; i < kPairedStep; i += hn::MaxLanes(kParts)) {
      GRAVEN_UNROLL
      for (int r = 0; r < kPairedRows; ++r) visit(r, i, values_ + k * kPairedRows + place_of(r, i));
    }
  }

  template <class Value>
  HWY_INLINE void take_step(Value value) {
    static constexpr int32_t kLeadsPair[kPairedStep] = {-1, 0, -1, 0, -1, 0, 0, 0};
    const auto take = [&](bool has_pairs) GRAVEN_INLINE_LAMBDA {
      for_each_part(filled_, [&](int r, int64_t i, float* at) GRAVEN_INLINE_LAMBDA {
        const Part x = value(r, i, at);
        hn::StoreU(x, kParts, at);
        squares_[r] = hn::MulAdd(x, x, squares_[r]);
        const Part leads =
            hn::BitCast(kParts, hn::LoadU(hn::RebindToSigned<decltype(kParts)>(), kLeadsPair + i));
        if (has_pairs) pairs_[r] = hn::NegMulAdd(hn::And(x, leads), hn::Shuffle2301(x), pairs_[r]);
      });
    };
    starts_period() ? take(true) : take(false);
    filled_ += kPairedStep;
  }

  // False if they have overflowed or vanished.
  HWY_INLINE bool add_up_squares(Part (&totals)[kPairedRows]) const {
    bool are_in_range = true;
    GRAVEN_UNROLL
    for (int r = 0; r < kPairedRows; ++r) {
      totals[r] = hn::SumOfLanes(kParts, squares_[r]);
      are_in_range &= hn::GetLane(totals[r]) > 0x1p-100F && hn::GetLane(totals[r]) < 0x1p100F;
    }
    return are_in_range;
  }

  // Divides each row by about its largest value.
  HWY_INLINE void bring_into_range(float* scales) {
    Part sizes[kPairedRows] = {};
    for (int64_t k = 0; k < depth_; k += kPairedStep) {
      for_each_part(k, [&](int r, int64_t, const float* at) GRAVEN_INLINE_LAMBDA {
        sizes[r] = hn::Max(sizes[r], hn::Abs(hn::LoadU(kParts, at)));
      });
    }
    float inverses[kPairedRows];
    GRAVEN_UNROLL
    for (int r = 0; r < kPairedRows; ++r) {
      const Part scale = scale_of(hn::MaxOfLanes(kParts, sizes[r]));
      scales[r] = hn::GetLane(scale);
      inverses[r] = hn::GetLane(inverse_of(scale));
    }
    for (restart(); filled_ < depth_;) {
      take_step([&](int r, int64_t, const float* at)
                    GRAVEN_INLINE_LAMBDA { return hn::LoadU(kParts, at) * hn::Set(kParts, inverses[r]); });
    }
  }

  float* values_;
  int64_t depth_, filled_ = 0;
  Part squares_[kPairedRows], pairs_[kPairedRows];
};

void copy_rows(const GemmBlock& block, int64_t begin, int64_t end, const float* row_scales, float* values) {
  const int64_t first_segment = begin / block.depth;
  const Tiling tiling(block.rows);
  for (int64_t tile = 0; tile < tiling.count; ++tile) {
    TileCopy copy(values + tile * paired_tile_size(end - begin), end - begin);
    for (int64_t segment = first_segment, k = begin; k < end; ++segment) {
      const int64_t count = std::min(end, (segment + 1) * block.depth) - k;
      const auto run_of = [&](int r) GRAVEN_INLINE_LAMBDA {
        return block.run_of(std::min(tiling.first_row(tile) + r, block.rows - 1), segment) +
               (k - segment * block.depth);
      };
      const float* runs[kPairedRows];
      GRAVEN_UNROLL
      for (int r = 0; r < kPairedRows; ++r) runs[r] = run_of(r);
      copy.append(runs, row_scales + k, count, run_of(kPairedRows) - runs[0]);
      k += count;
    }
    copy.balance();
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
        visit(sums[r][v], splat(a_notes[note * kPairedStep + r]),
              hn::LoadU(kFloats, b_notes + note * kPanelWidth + v * kLanes), v * kLanes);
      }
    }
  }

  // Term k, or it and the next in one multiplication. The factors of a pair move across the panel by
  // differences, since no register is left to keep the terms of A.
  template <int kTerms>
  HWY_INLINE void add_terms(const float* a, const float* b, int64_t k) {
    Vector weights[kTerms][kVectors];
    GRAVEN_UNROLL
    for (int i = 0; i < kTerms * kVectors; ++i)
      weights[i / kVectors][i % kVectors] =
          hn::LoadU(kFloats, b + (k + i / kVectors) * kPanelWidth + i % kVectors * kLanes);
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      Vector first = splat(a[place_of(r, k)]);
      Vector last = splat(a[place_of(r, k + kTerms - 1)]);
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if constexpr (kTerms == 2) {
          first += weights[1][v];
          last += weights[0][v];
        }
        add_product(sums[r][v], first, kTerms == 2 ? last : weights[0][v]);
      }
    }
  }

  // Leaves `a` at its notes.
  HWY_INLINE void add_chunk(const float*& a, const float* b, int64_t depth, const float*& ahead,
                            int64_t ahead_step) {
    const auto advance = [&](int64_t terms) GRAVEN_INLINE_LAMBDA {
      step(a, terms * kPairedRows);
      step(b, terms * kPanelWidth);
    };
    for (; depth >= kPairedPeriod; depth -= kPairedPeriod, advance(kPairedPeriod)) {
      // Pairs and single terms alternate, so that adders and multipliers work side by side.
      GRAVEN_UNROLL
      for (int64_t pair = 0; pair < kPairedTerms / 2; ++pair) {
        __builtin_prefetch(step(ahead, ahead_step), 0, 2);
        add_terms<2>(a, b, 2 * pair);
        GRAVEN_UNROLL
        for (int64_t i = 0; i < 3; ++i) add_terms<1>(a, b, kPairedTerms + 3 * pair + i);
      }
      __builtin_prefetch(step(ahead, ahead_step), 0, 2);
      add_terms<1>(a, b, kPairedPeriod - 1);
    }
    if (depth == 0) return;
    GRAVEN_UNROLL
    for (int64_t k = 0; k < kPairedStep; ++k) add_terms<1>(a, b, k);
    advance(kPairedStep);
  }
};

// Tiles of one height, down a panel.
struct Strip {
  int64_t tiles, rows;
  const float* a;
  const float* b_notes;
  const float* addend;
  float* out;
  // Every four terms fetch one address of the panel that follows into the second-level cache.
  const float* ahead;
  int64_t ahead_step;
};

template <int kRows, int kVectors, bool kIsWhole>
HWY_NOINLINE void multiply_tiles(const GemmBlock& block, Strip& strip) {
  const bool clamps = block.activation.low != -INFINITY || block.activation.high != INFINITY;
  const int64_t depth = block.depth;
  const int64_t stride = block.out_stride;
  const int64_t rows = strip.rows;
  const int64_t ahead_step = strip.ahead_step;
  const float* b_notes = strip.b_notes;
  float own_bias[kPanelWidth] = {};
  if (!kIsWhole && block.bias != nullptr) std::copy_n(block.bias, block.columns, own_bias);
  const float* bias = kIsWhole && block.bias != nullptr ? block.bias : own_bias;
  const float* a = strip.a;
  const float* addend = strip.addend;
  const float* ahead = strip.ahead;
  float* out = strip.out;

  for (int64_t left = strip.tiles; left > 0; --left, a += paired_tile_size(0)) {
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
  std::tie(strip.a, strip.addend, strip.ahead, strip.out) = std::tie(a, addend, ahead, out);
}

void multiply_panel(const GemmBlock& block, const float* notes) {
  static constexpr auto kByRows = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{&multiply_tiles<kIndex + 1, kTileVectors, true>...};
  }(std::make_integer_sequence<int, kPairedRows>());
  static constexpr auto kByVectors = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{&multiply_tiles<kPairedRows, kIndex + 1, false>...};
  }(std::make_integer_sequence<int, kTileVectors>());
  const Tiling tiling(block.rows);
  Strip strip{.a = block.a,
              .b_notes = notes,
              .addend = block.addend,
              .out = block.out,
              .ahead = block.b_next,
              .ahead_step = std::min<int64_t>(16, (4 * kPanelWidth + tiling.count - 1) / tiling.count)};
  const auto run = [&](int64_t tiles, int64_t rows) HWY_ATTR {
    if (tiles == 0) return;
    strip.tiles = tiles;
    strip.rows = rows;
    (block.columns == kPanelWidth ? kByRows[rows - 1] : kByVectors[(block.columns - 1) / kLanes])(block,
                                                                                                  strip);
  };
  run(tiling.tall_count, tiling.short_rows + 1);
  run(tiling.count - tiling.tall_count, tiling.short_rows);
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
