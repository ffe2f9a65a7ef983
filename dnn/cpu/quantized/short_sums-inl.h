// An exact integer GEMM on AVX2's products of bytes, which add up in pairs and saturate at 16 bits. The
// weights say for how many words, a run, a sum stays within 16 bits whatever the bytes are. Only then is it
// widened, so most words take half the instructions of the widened method. A word with a pair that could
// saturate by itself is taken in two halves. Highway includes this once per target.
#if HWY_TARGET == HWY_AVX2

#include <algorithm>
#include <array>

#include "dnn/cpu/gemm/tiles_simd.h"
#include "dnn/cpu/quantized/bytes-inl.h"
#include "dnn/cpu/quantized/gemm_simd.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace short_sums {

using Shorts = VectorOf<int16_t>;
inline constexpr int64_t kWidth = kTileVectors * kLanes;
// The first word of a run has its length, and the others have 1. One more byte says whether the runs pay.
inline constexpr uint8_t kHalved = 0;
// With fewer rows, or shorter runs on average, it is faster to widen after each word.
inline constexpr int kLeastRowsByRuns = 4;
inline constexpr double kLeastRunWords = 2.2;

HWY_INLINE Shorts shorts(int value) {
  return hn::Set(kTag<int16_t>, static_cast<int16_t>(value));
}

HWY_INLINE Shorts load_words(const int32_t* from) {
  return hn::BitCast(kTag<int16_t>, hn::LoadU(kIntegers, from));
}

// Assembly keeps the order, and each sum in its register.
HWY_INLINE Shorts pair_products(Integers bytes, Shorts weights) {
  __m256i pairs;
  asm volatile("vpmaddubsw %2, %1, %0" : "=x"(pairs) : "x"(bytes.raw), "x"(weights.raw));
  return {pairs};
}

HWY_INLINE Integers widened(Shorts pairs) {
  alignas(32) static constexpr std::array<int16_t, 16> kOnes{1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
  auto raw = pairs.raw;
  asm volatile("vpmaddwd %1, %0, %0" : "+x"(raw) : "m"(kOnes));  // No register is left for them.
  return {raw};
}

template <int kRows, int kVectors>
struct Tile {
  HWY_INLINE Tile(const IntegerBlock& block, int64_t row) : out(block.sums + row * kWidth) {
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      ends[r] = block.a + (row + r) * block.words;
      step(ends[r], block.words);
    }
  }

  // Calls visit(row, products) for the word at `k` from the end, with those of its weights that `mask` keeps.
  template <class Visit>
  HWY_INLINE void multiply_word(int64_t k, const int32_t* b, int mask, Visit visit) const {
    Shorts weights[kVectors];
    GRAVEN_UNROLL
    for (int v = 0; v < kVectors; ++v) weights[v] = hn::And(load_words(b + v * kLanes), shorts(mask));
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Integers bytes = integers(ends[r][k]);
      Shorts products[kVectors];
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) products[v] = pair_products(bytes, weights[v]);
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) visit(r, v, products[v]);
    }
  }

  template <class Visit>
  HWY_INLINE void multiply_halves(int64_t k, const int32_t* b, Visit visit) const {
#pragma GCC unroll 1
    for (int mask = 0x00ff; mask <= 0xff00; mask <<= 8) multiply_word(k, b, mask, visit);
  }

  HWY_INLINE int32_t* sum_at(int r, int v) const { return out + r * kWidth + v * kLanes; }

  const int32_t* ends[kRows];
  int32_t* out;
};

inline constexpr int kWholeWord = -1;

// With 32-bit sums in registers.
template <int kRows, int kVectors>
HWY_INLINE void multiply_by_words(const IntegerBlock& block, const Tile<kRows, kVectors>& tile) {
  Integers sums[kRows][kVectors];
  for_each_in(sums, [](Integers& sum) GRAVEN_INLINE_LAMBDA { sum = integers(0); });
  const auto add = [&](int r, int v, Shorts products) GRAVEN_INLINE_LAMBDA {
    auto sum = sums[r][v].raw;
    asm volatile("vpaddd %1, %0, %0" : "+x"(sum) : "x"(widened(products).raw));
    sums[r][v].raw = sum;
  };
  const uint8_t* runs = block.runs + block.words;
  const int32_t* b = block.panel;
  const int32_t* ahead = block.next;
  for (int64_t k = -block.words; k != 0; ++k, b += kWidth, ahead += kWidth) {
    __builtin_prefetch(ahead, 0, 2);
    if (runs[k] == kHalved) [[unlikely]] {
      tile.multiply_halves(k, b, add);
    } else {
      tile.multiply_word(k, b, kWholeWord, add);
    }
  }
  GRAVEN_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i)
    hn::StoreU(sums[i / kVectors][i % kVectors], kIntegers, tile.sum_at(i / kVectors, i % kVectors));
}

// With 16-bit sums in registers, and the others in memory.
template <int kRows, int kVectors>
HWY_INLINE void multiply_by_runs(const IntegerBlock& block, const Tile<kRows, kVectors>& tile,
                                 const int32_t* ahead, const int32_t* last_ahead) {
  const auto flush = [&](int r, int v, Shorts sum) GRAVEN_INLINE_LAMBDA {
    int32_t* to = tile.sum_at(r, v);
    hn::StoreU(hn::LoadU(kIntegers, to) + widened(sum), kIntegers, to);
    asm volatile("" ::: "memory");
  };
  GRAVEN_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i)
    hn::StoreU(integers(0), kIntegers, tile.sum_at(i / kVectors, i % kVectors));
  const uint8_t* runs = block.runs + block.words;
  const int32_t* b = block.panel;
  for (int64_t k = -block.words; k != 0;) {
    if (ahead < last_ahead) __builtin_prefetch(step(ahead, kWidth), 0, 2);
    if (runs[k] == kHalved) [[unlikely]] {
      tile.multiply_halves(k++, step(b, kWidth), flush);
      continue;
    }
    const int64_t end = k + runs[k];
    Shorts sums[kRows][kVectors];
    tile.multiply_word(k++, step(b, kWidth), kWholeWord,
                       [&](int r, int v, Shorts products) GRAVEN_INLINE_LAMBDA { sums[r][v] = products; });
    for (; k != end; step(k, 1)) {
      tile.multiply_word(k, step(b, kWidth), kWholeWord,
                         [&](int r, int v, Shorts products) GRAVEN_INLINE_LAMBDA {
                           auto sum = sums[r][v].raw;
                           asm volatile("vpaddw %1, %0, %0" : "+x"(sum) : "x"(products.raw));
                           sums[r][v].raw = sum;
                         });
    }
    GRAVEN_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      flush(i / kVectors, i % kVectors, sums[i / kVectors][i % kVectors]);
  }
}

// `ahead` is this tile's share of the words of the next panel, to be fetched meanwhile.
template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const IntegerBlock& block, int64_t row, int64_t ahead, int64_t last_ahead) {
  const Tile<kRows, kVectors> tile(block, row);
  if constexpr (kRows >= kLeastRowsByRuns) {
    if (block.runs[block.words] != 0)
      return multiply_by_runs(block, tile, block.next + ahead * kWidth, block.next + last_ahead * kWidth);
  }
  multiply_by_words(block, tile);
}

}  // namespace short_sums

inline void multiply_in_short_sums(const IntegerBlock& block) {
  static constexpr auto kFunctions = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{&short_sums::multiply_tile<kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
  }(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  // Tiles of nearly equal height.
  const int64_t tiles = (block.rows + kTileRows - 1) / kTileRows;
  const int64_t least_rows = block.rows / tiles, tall_tiles = block.rows % tiles;
  const int64_t share = block.words / tiles + 1;
  for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    const int64_t rows = least_rows + (tile < tall_tiles ? 1 : 0);
    kFunctions[(rows - 1) * kTileVectors + (block.columns - 1) / kLanes](
        block, row, std::min(tile * share, block.words), std::min((tile + 1) * share, block.words));
    row += rows;
  }
}

// For a single row, which waits for memory anyway. With every other byte at zero, no pair can saturate.
template <int kVectors>
HWY_INLINE void add_products_by_halves(Integers (&sums)[kVectors], Integers a,
                                       const Integers (&b)[kVectors]) {
  using namespace short_sums;
  const Integers even = hn::And(a, integers(0x00ff00ff)), odd = hn::Xor(a, even);
  GRAVEN_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const Shorts weights = hn::BitCast(kTag<int16_t>, b[v]);
    sums[v] += widened(pair_products(even, weights)) + widened(pair_products(odd, weights));
  }
}

inline void find_short_runs(const int32_t* panel, int64_t words, uint8_t* runs) {
  using namespace short_sums;
  // For each lane, the sums of the positive weights and of the negative ones, by size.
  using Sizes = std::array<Shorts, size_t{2} * kTileVectors>;
  const auto fits = [](const Sizes& sizes) GRAVEN_INLINE_LAMBDA {
    Shorts largest = shorts(0);
    for (const Shorts size : sizes) largest = hn::Max(largest, size);
    return hn::AllFalse(kTag<int16_t>, largest > shorts(kMostShortWeight));
  };
  Sizes of_run, of_word;
  of_run.fill(shorts(0));
  double run_count = 0;
  for (int64_t word = 0, first = 0; word < words; ++word, panel += kWidth) {
    for (size_t v = 0; v < kTileVectors; ++v) {
      const Shorts pairs = load_words(panel + v * kLanes);
      const Shorts even = hn::ShiftRight<8>(hn::ShiftLeft<8>(pairs)), odd = hn::ShiftRight<8>(pairs);
      of_word[2 * v] = hn::Max(even, shorts(0)) + hn::Max(odd, shorts(0));
      of_word[2 * v + 1] = of_word[2 * v] - even - odd;
    }
    for (size_t i = 0; i < of_run.size(); ++i) of_run[i] += of_word[i];
    runs[word] = fits(of_word) ? 1 : kHalved;
    if (word > first && runs[first] < UINT8_MAX && fits(of_run)) {
      ++runs[first];
    } else {
      first = word;
      of_run = of_word;
      ++run_count;
    }
  }
  runs[words] = static_cast<double>(words) >= kLeastRunWords * run_count ? 1 : 0;
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
