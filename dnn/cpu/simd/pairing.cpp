#include "dnn/cpu/simd/pairing.h"

#include <algorithm>
#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/simd/pairing.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/paired_operands-inl.h"
#include "dnn/cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
#if !HWY_ARCH_X86 || HWY_TARGET > HWY_AVX2

const PairingKernels* find_pairing_kernels() {
  return nullptr;
}

#else
namespace {

template <int kRows, int kVectors>
struct PairedTile : Tile<float, kRows, kVectors> {
  using Tile<float, kRows, kVectors>::sums;

  // Calls visit(sum, the note of its row, that of its columns, its vector).
  template <class Visit>
  HWY_INLINE void with_note(Note note, const float* a_notes, const float* b_notes, Visit visit) {
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        visit(sums[r][v], splat(a_notes[note * kPairedPeriod + r]),
              hn::LoadU(kFloats, b_notes + note * kPanelWidth + v * kLanes), v);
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
      Vector first = splat(a[r * kPairedPeriod + k]);
      Vector last = splat(a[r * kPairedPeriod + k + kTerms - 1]);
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

  // Leaves `a` at the next tile.
  HWY_INLINE void add_chunk(const float*& a, const float* b, int64_t paired_periods, int64_t rest,
                            Lookahead<float>& ahead) {
    constexpr int kSingles = kPairedPeriod - kPairedTerms;
    for (; paired_periods > 0; --paired_periods) {
      // Pairs and single terms alternate, so that adders and multipliers work side by side.
      GRAVEN_UNROLL
      for (int pair = 0; pair < kPairs; ++pair) {
        ahead.fetch();
        add_terms<2>(a, b, 2 * pair);
        GRAVEN_UNROLL
        for (int i = 0; i < kSingles / kPairs; ++i)
          add_terms<1>(a, b, kPairedTerms + kSingles / kPairs * pair + i);
      }
      if constexpr (kSingles % kPairs == 1) add_terms<1>(a, b, kPairedPeriod - 1);
      step(a, kRows * kPairedPeriod);
      step(b, kPairedPeriod * kPanelWidth);
    }
    for (; rest > 0; rest -= kPairedPeriod) {
      for (int64_t k = 0; k < std::min(rest, kPairedPeriod); ++k) add_terms<1>(a, b, k);
      step(a, kRows * kPairedPeriod);
      step(b, kPairedPeriod * kPanelWidth);
    }
  }
};

struct Panel {
  const float* a;  // The next tile.
  const float* notes;
  const float* bias;
  Strip<float> strip;
};

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tiles(const GemmBlock& block, Panel& panel) {
  static constexpr float kZeros[kNoteCount * kPanelWidth] = {};
  const int64_t stride = block.out_stride;
  const float* a = panel.a;
  const float* b_notes = panel.notes;
  const int64_t periods = b_notes[kPairsNote * kPanelWidth] == kNoPairs ? 0 : block.depth / kPairedPeriod;
  const int64_t rest = block.depth - periods * kPairedPeriod;
  const float* bias = panel.bias;
  Strip<float> strip = panel.strip;  // A copy, which the stores below cannot alias.
  for (; strip.tiles > 0; --strip.tiles) {
    PairedTile<kRows, kVectors> tile;
    const float* a_notes = step(a, kNoteCount * kPairedPeriod);
    tile.with_note(kPairsNote, periods > 0 ? a_notes : kZeros, periods > 0 ? b_notes : kZeros,
                   [](Vector& sum, Vector of_row, Vector of_columns, int)
                       GRAVEN_INLINE_LAMBDA { sum = of_row + of_columns; });
    tile.fetch_results(strip, stride);
    tile.add_chunk(a, block.b, periods, rest, strip.ahead);
    tile.with_note(kScaleNote, a_notes, b_notes,
                   [bias](Vector& sum, Vector of_row, Vector of_columns, int v) GRAVEN_INLINE_LAMBDA {
                     sum = hn::MulAdd(sum * of_columns, of_row, hn::LoadU(kFloats, bias + v * kLanes));
                   });
    tile.finish(strip, stride, block.activation);
  }
  panel.a = a;
  panel.strip = strip;
}

void multiply_panel(const GemmBlock& block, const float* notes) {
  static constexpr auto kFunctions = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{&multiply_tiles<kIndex / kPanelVectors + 1, kIndex % kPanelVectors + 1>...};
  }(std::make_integer_sequence<int, kMostRows * kPanelVectors>());
  HWY_ALIGN float bias[kPanelWidth] = {};
  if (block.bias != nullptr) {
    for_each_vector(block.columns, [&](int64_t i, auto access) GRAVEN_INLINE_LAMBDA {
      hn::Store(access.load(block.bias + i), kFloats, bias + i);
    });
  }
  const Tiling<kMostRows> tiling(block.rows);
  constexpr int64_t kBetweenFetches = (kPairedPeriod * kPanelWidth + kPairs - 1) / kPairs;
  Panel panel{.a = block.a,
              .notes = notes,
              .bias = bias,
              .strip = {.last_lanes = last_lanes_of<float>(block.columns),
                        .addend = block.addend,
                        .out = block.out,
                        .ahead = Lookahead<float>::spread(block.b_next, kBetweenFetches, tiling.count)}};
  tiling.for_each_height([&](int64_t tiles, int64_t rows) HWY_ATTR {
    panel.strip.tiles = tiles;
    kFunctions[(rows - 1) * kPanelVectors + (block.columns - 1) / kLanes](block, panel);
  });
}

}  // namespace

const PairingKernels* find_pairing_kernels() {
  static constexpr PairingKernels kKernels{kMostRows, kPanelWidth, balance_panels, copy_rows, multiply_panel};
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
