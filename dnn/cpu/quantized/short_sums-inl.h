// An exact integer GEMM on AVX2's products of bytes, which add up in pairs and saturate at 16 bits. Those
// pairs are summed in 16 bits too, which takes half the instructions of widening each.
//
// Such a sum may wrap, as long as it is known to within 2^15. Take any byte as the centre: the sum differs
// from the centre times the sum of the weights by at most |bytes - centre| |weights|, in Euclidean lengths.
// So a run of chunks is summed in 16 bits for as long as that product stays below 2^15. A chunk that exceeds
// it alone, or in which a pair could saturate, is widened word by word.
//
// Highway includes this once per target.
#if HWY_TARGET == HWY_AVX2

#include <algorithm>
#include <array>
#include <bit>

#include "dnn/cpu/gemm/tile-inl.h"
#include "dnn/cpu/quantized/bytes-inl.h"
#include "dnn/cpu/quantized/gemm_simd.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace short_sums {

using Shorts = VectorOf<int16_t>;
inline constexpr int64_t kWidth = kTileVectors * kLanes;
// So many tiles share their bounds, and so their runs. More would shorten those, and fewer take longer to
// find them.
inline constexpr int64_t kTilesTogether = 4;
inline constexpr int kWholeWord = -1, kEvenBytes = 0x00ff, kOddBytes = 0xff00;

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

// The sum of the squares of each two neighbours.
HWY_INLINE Integers squares_of(__m256i values) {
  return {_mm256_madd_epi16(values, values)};
}

// Some chunks of a tile, whose products are to be added to its sums.
struct Run {
  const int32_t* a;  // Past its words in the first row.
  int64_t a_stride, words;
  const int32_t* b;
  const int32_t* running_sums;  // At its first chunk.
  const ChunkBounds* of_weights;
  int32_t* out;
  uint8_t centre;
  const int32_t* ahead;  // In the next panel, of which it fetches a little for each word.
  int64_t ahead_step;

  int64_t chunks() const { return (words + kChunkWords - 1) >> std::countr_zero<uint64_t>(kChunkWords); }
  // Modulo 2^16.
  HWY_INLINE Shorts sum_of_weights(int64_t first_chunk, int64_t end_chunk, int v) const {
    return load_words(running_sums + end_chunk * kWidth + v * kLanes) -
           load_words(running_sums + first_chunk * kWidth + v * kLanes);
  }
  HWY_INLINE void add(Integers sum, int r, int v) const {
    int32_t* const to = out + r * kWidth + v * kLanes;
    hn::StoreU(hn::LoadU(kIntegers, to) + sum, kIntegers, to);
  }
};

template <int kRows, int kVectors>
struct Rows {
  HWY_INLINE explicit Rows(const Run& run) {
    const int32_t* row = run.a;
    GRAVEN_UNROLL
    for (const int32_t*& end : ends) end = step(row, run.a_stride);
  }

  // Calls visit(row, vector, products) for the word at `k` from the end, with those of its weights that
  // `mask` keeps.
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

  const int32_t* ends[kRows];
};

template <int kRows, int kVectors>
HWY_NOINLINE void add_short_run(const Run& run) {
  const Rows<kRows, kVectors> rows(run);
  Shorts sums[kRows][kVectors];
  GRAVEN_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int v = i % kVectors;
    sums[i / kVectors][v] = run.sum_of_weights(0, run.chunks(), v) * shorts(-run.centre);
  }
  const int32_t* b = run.b;
  const int32_t* ahead = run.ahead;
  const int64_t ahead_step = run.ahead_step;
  int64_t k = -run.words;
  do {
    __builtin_prefetch(step(ahead, ahead_step), 0, 2);
    rows.multiply_word(k, step(b, kWidth), kWholeWord,
                       [&](int r, int v, Shorts products) GRAVEN_INLINE_LAMBDA {
                         auto sum = sums[r][v].raw;
                         asm volatile("vpaddw %1, %0, %0" : "+x"(sum) : "x"(products.raw));
                         sums[r][v].raw = sum;
                       });
  } while (++k != 0);
  const Run own = run;  // The stores cannot alias this.
  GRAVEN_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i)
    own.add(widened(sums[i / kVectors][i % kVectors]), i / kVectors, i % kVectors);
}

// The two products of a pair that could saturate are taken apart.
template <int kRows, int kVectors>
HWY_NOINLINE void add_wide_run(const Run& run) {
  const Rows<kRows, kVectors> rows(run);
  Integers sums[kRows][kVectors];
  GRAVEN_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    Integers total = integers(0);
#pragma GCC unroll 1
    for (int64_t chunk = 0; chunk < run.chunks(); ++chunk)
      total += widened(run.sum_of_weights(chunk, chunk + 1, v));
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r) sums[r][v] = total * integers(-run.centre);
  }
  const auto add = [&](int r, int v, Shorts products) GRAVEN_INLINE_LAMBDA {
    auto sum = sums[r][v].raw;
    asm volatile("vpaddd %1, %0, %0" : "+x"(sum) : "x"(widened(products).raw));
    sums[r][v].raw = sum;
  };
  const int32_t* b = run.b;
  int64_t k = -run.words;
  uint64_t word = 0;
  do {
    __builtin_prefetch(run.ahead + word * run.ahead_step, 0, 2);
    if ((run.of_weights[word / kChunkWords].heavy_words >> word % kChunkWords & 1) != 0) [[unlikely]] {
#pragma GCC unroll 1
      for (int mask = kEvenBytes; mask <= kOddBytes; mask <<= 8) rows.multiply_word(k, b, mask, add);
    } else {
      rows.multiply_word(k, b, kWholeWord, add);
    }
    b += kWidth;
    ++word;
  } while (++k != 0);
  const Run own = run;
  GRAVEN_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i)
    own.add(sums[i / kVectors][i % kVectors], i / kVectors, i % kVectors);
}

// Calls visit(first chunk, end chunk, whether they can be summed in 16 bits) for one run after another.
template <class Visit>
HWY_INLINE void for_each_run(const ChunkBounds* of_rows, const ChunkBounds* of_weights, int64_t chunks,
                             Visit visit) {
  int64_t squares_of_bytes = 0, squares_of_weights = 0;
  const auto joins_run = [&](int64_t chunk) GRAVEN_INLINE_LAMBDA {
    squares_of_bytes += of_rows[chunk].squares;
    squares_of_weights += of_weights[chunk].squares;
    return squares_of_bytes * squares_of_weights < int64_t{1} << 30 &&
           of_rows[chunk].largest * of_weights[chunk].largest <= INT16_MAX;
  };
  const auto starts_run = [&](int64_t chunk) GRAVEN_INLINE_LAMBDA {
    squares_of_bytes = squares_of_weights = 0;
    return joins_run(chunk);
  };
  for (int64_t first = 0, end = 1; first < chunks; first = end++) {
    const bool is_short = starts_run(first);
    while (end < chunks && (is_short ? joins_run(end) : !starts_run(end))) ++end;
    visit(first, end, is_short);
  }
}

// Of the first `count` words, which may be more than a vector holds. The other lanes are `filler`.
HWY_INLINE __m256i load_some_words(const int32_t* from, int64_t count, Integers filler) {
  if (count >= kLanes) return hn::LoadU(kIntegers, from).raw;
  const auto inside = hn::FirstN(kIntegers, count);
  return hn::IfThenElse(inside, hn::MaskedLoad(inside, kIntegers, from), filler).raw;
}

inline uint8_t mean_byte(const int32_t* a, int64_t words) {
  auto sums = hn::Zero(kTag<uint64_t>);
  for (int64_t i = 0; i < words; i += kLanes)
    sums += hn::SumsOf8(VectorOf<uint8_t>{load_some_words(a + i, words - i, integers(0))});
  const auto count = static_cast<uint64_t>(words) * sizeof(int32_t);
  return static_cast<uint8_t>((hn::GetLane(hn::SumOfLanes(kTag<uint64_t>, sums)) + count / 2) / count);
}

// Of the first `count` words of some rows, at most a chunk.
HWY_INLINE ChunkBounds bounds_of_bytes(const int32_t* a, int64_t rows, int64_t stride, int64_t count,
                                       uint8_t centre) {
  static_assert(kChunkWords == kLanes);
  const Integers centres = hn::BitCast(kIntegers, hn::Set(kTag<uint8_t>, centre));
  __m256i largest = _mm256_setzero_si256();
  Integers most_squares = integers(0);
  for (int64_t row = 0; row < rows; ++row, a += stride) {
    const __m256i bytes = load_some_words(a, count, centres);
    largest = _mm256_max_epu8(largest, bytes);
    // The even lanes have the first pair of each word, and the odd ones the second.
    const auto distances = [&](__m256i wide)
                               GRAVEN_INLINE_LAMBDA { return (Shorts{wide} - shorts(centre)).raw; };
    Integers squares = squares_of(distances(_mm256_unpacklo_epi8(bytes, _mm256_setzero_si256()))) +
                       squares_of(distances(_mm256_unpackhi_epi8(bytes, _mm256_setzero_si256())));
    squares += hn::Shuffle1032(squares);
    most_squares = hn::Max(most_squares, squares + hn::SwapAdjacentBlocks(squares));
  }
  largest = _mm256_max_epu8(largest, _mm256_srli_epi32(largest, 16));
  largest = _mm256_max_epu8(largest, _mm256_srli_epi32(largest, 8));
  return {hn::GetLane(hn::Max(most_squares, hn::Shuffle2301(most_squares))),
          static_cast<uint16_t>(
              hn::GetLane(hn::MaxOfLanes(kIntegers, hn::And(Integers{largest}, integers(0xff)))))};
}

HWY_INLINE int largest_lane(Shorts values) {
  const Integers pairs = hn::BitCast(kIntegers, values);
  return hn::GetLane(
      hn::MaxOfLanes(kIntegers, hn::Max(hn::ShiftRight<16>(pairs), hn::And(pairs, integers(0xffff)))));
}

}  // namespace short_sums

// The results start as if all bytes were the centre, and each run adds its difference from that.
inline void multiply_in_short_sums(const IntegerBlock& arguments) {
  using namespace short_sums;
  static constexpr auto kFunctions = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{std::array{&add_wide_run<kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...},
                      std::array{&add_short_run<kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...}};
  }(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  const IntegerBlock block = arguments;
  const PanelNotes notes(block.words, kWidth);
  for (int64_t column = 0; column < kWidth; column += kLanes) {
    const Integers start =
        hn::LoadU(kIntegers, block.panel + block.words * kWidth + column) * integers(block.centre);
    for (int64_t row = 0; row < block.rows; ++row)
      hn::StoreU(start, kIntegers, block.sums + row * kWidth + column);
  }
  const Tiling<kTileRows> tiling(block.rows);
  const int64_t ahead_step = std::min(kWidth, kWidth / tiling.count + 1);
  Run run{.a_stride = block.words, .centre = block.centre, .ahead = block.next, .ahead_step = ahead_step};
  const auto* of_weights = reinterpret_cast<const ChunkBounds*>(block.notes + notes.bounds);
  const ChunkBounds* of_rows = block.row_bounds;
  const int64_t vectors = (block.columns - 1) / kLanes + 1;
  for (int64_t top = 0; top < tiling.count; top += kTilesTogether, of_rows += notes.chunks) {
    for_each_run(of_rows, of_weights, notes.chunks,
                 [&](int64_t first, int64_t end, bool is_short) GRAVEN_INLINE_LAMBDA {
                   const int64_t end_word = std::min(end * kChunkWords, block.words);
                   run.words = end_word - first * kChunkWords;
                   run.b = block.panel + first * kChunkWords * kWidth;
                   run.running_sums = block.notes + first * kWidth;
                   run.of_weights = of_weights + first;
                   for (int64_t tile = top; tile < std::min(top + kTilesTogether, tiling.count); ++tile) {
                     const int64_t row = tiling.first_row(tile), rows = tiling.first_row(tile + 1) - row;
                     run.a = block.a + row * block.words + end_word;
                     run.out = block.sums + row * kWidth;
                     kFunctions[is_short ? 1 : 0][(rows - 1) * kTileVectors + vectors - 1](run);
                     run.ahead += run.words * ahead_step;
                   }
                 });
  }
}

// A single row would not repay a survey. Its bytes are taken a half at a time, which keeps any chunk within
// 16 bits.
inline void multiply_row_in_short_sums(const IntegerRow& row) {
  using namespace short_sums;
  constexpr int kVectors = 2 * kTileVectors;
  constexpr int64_t kWordsAhead = 16;
  static_assert(kChunkWords * 2 * 0xf * -INT8_MIN <= INT16_MAX);
  Integers sums[kVectors];
  for_each_in(sums, [](Integers& sum) GRAVEN_INLINE_LAMBDA { sum = integers(0); });
  for (int64_t first = 0, words = row.words; first < words; first += kChunkWords) {
    Shorts halves[2][kVectors];
    for_each_in(halves, [](Shorts& sum) GRAVEN_INLINE_LAMBDA { sum = shorts(0); });
#pragma GCC unroll 1
    for (int64_t k = first; k < std::min(first + kChunkWords, words); ++k) {
      for (const int32_t* panel : row.panels) __builtin_prefetch(panel + (k + kWordsAhead) * kWidth);
      const Integers low = hn::And(integers(row.a[k]), integers(0x0f0f0f0f));
      const Integers high = hn::And(hn::ShiftRight<4>(integers(row.a[k])), integers(0x0f0f0f0f));
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Shorts weights =
            load_words(row.panels[v / kTileVectors] + k * kWidth + v % kTileVectors * kLanes);
        halves[0][v] += pair_products(low, weights);
        halves[1][v] += pair_products(high, weights);
      }
    }
    GRAVEN_UNROLL
    for (int v = 0; v < kVectors; ++v)
      sums[v] += widened(halves[0][v]) + hn::ShiftLeft<4>(widened(halves[1][v]));
  }
  int32_t* to = row.sums;
  for_each_in(sums, [&](Integers sum) GRAVEN_INLINE_LAMBDA { hn::StoreU(sum, kIntegers, step(to, kLanes)); });
}

inline uint8_t survey_rows(const int32_t* a, int64_t rows, int64_t words, ChunkBounds* bounds) {
  using namespace short_sums;
  const uint8_t centre = mean_byte(a, rows * words);
  const Tiling<kTileRows> tiling(rows);
  for (int64_t top = 0; top < tiling.count; top += kTilesTogether) {
    const int64_t row = tiling.first_row(top);
    const int64_t height = tiling.first_row(std::min(top + kTilesTogether, tiling.count)) - row;
    for (int64_t word = 0; word < words; word += kChunkWords)
      *bounds++ = bounds_of_bytes(a + row * words + word, height, words, words - word, centre);
  }
  return centre;
}

inline void survey_panel(const int32_t* panel, int64_t words, int32_t* out) {
  using namespace short_sums;
  const PanelNotes notes(words, kWidth);
  std::fill_n(out, notes.end, 0);
  for (int64_t chunk = 0; chunk < notes.chunks; ++chunk) {
    Integers most_squares = integers(0);
    Shorts largest = shorts(0);
    unsigned heavy_words = 0;
    for (int64_t column = 0; column < kWidth; column += kLanes) {
      int32_t* const running_sums = out + chunk * kWidth + column;
      Shorts sums = load_words(running_sums);
      Integers low_squares = integers(0), high_squares = integers(0);
      for (int64_t i = 0; i < std::min(kChunkWords, words - chunk * kChunkWords); ++i) {
        const Shorts pairs = load_words(panel + (chunk * kChunkWords + i) * kWidth + column);
        const Shorts even = hn::ShiftRight<8>(hn::ShiftLeft<8>(pairs)), odd = hn::ShiftRight<8>(pairs);
        sums += even + odd;
        low_squares += squares_of(_mm256_unpacklo_epi16(even.raw, odd.raw));
        high_squares += squares_of(_mm256_unpackhi_epi16(even.raw, odd.raw));
        // Weights of opposite signs cannot saturate, so this is all that matters.
        const Shorts sizes = hn::Abs(even + odd);
        largest = hn::Max(largest, sizes);
        if (!hn::AllFalse(kTag<int16_t>, sizes > shorts(kMostShortWeight))) heavy_words |= 1U << i;
      }
      hn::StoreU(hn::BitCast(kIntegers, sums), kIntegers, running_sums + kWidth);
      most_squares = hn::Max(most_squares, hn::Max(low_squares, high_squares));
    }
    const ChunkBounds bounds{hn::GetLane(hn::MaxOfLanes(kIntegers, most_squares)),
                             static_cast<uint16_t>(largest_lane(largest)), static_cast<uint8_t>(heavy_words)};
    std::memcpy(out + notes.bounds + chunk * PanelNotes::kBoundsWords, &bounds, sizeof(bounds));
  }
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
