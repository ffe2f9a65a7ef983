#include "dnn/cpu/quantized/gemm_simd.h"

#include <algorithm>
#include <array>
#include <utility>

#include "dnn/cpu/gemm/tiles_simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/quantized/gemm_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/quantized/bytes-inl.h"
#include "dnn/cpu/quantized/short_sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int kTileVectors = kRegisters / 8;
constexpr int64_t kPanelWidth = kTileVectors * kLanes;
constexpr int kUnroll = kLanes > 1 ? 4 : 1;

// Highway has no VNNI for these targets, and assembly keeps each sum in its register.
template <bool kVnni, int kVectors>
HWY_INLINE void add_dot_products(Integers (&sums)[kVectors], Integers a, const Integers (&b)[kVectors]) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // Zen's multipliers take fewer of the additions if the products come first.
  Integers pairs[kVectors];
  GRAVEN_UNROLL
  for (int v = 0; v < kVectors && !kVnni; ++v)
    asm volatile("vpmaddwd %2, %1, %0" : "=v"(pairs[v].raw) : "v"(a.raw), "v"(b[v].raw));
  GRAVEN_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    if constexpr (!kVnni) {
      asm volatile("vpaddd %1, %0, %0" : "+v"(sums[v].raw) : "v"(pairs[v].raw));
    } else if constexpr (kLanes == 8) {
      asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums[v].raw) : "x"(a.raw), "x"(b[v].raw));
    } else {
      asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums[v].raw) : "v"(a.raw), "v"(b[v].raw));
    }
  }
#else
  const auto low = [](Integers x) GRAVEN_INLINE_LAMBDA { return hn::ShiftRight<16>(hn::ShiftLeft<16>(x)); };
  GRAVEN_UNROLL
  for (int v = 0; v < kVectors; ++v)
    sums[v] += low(a) * low(b[v]) + hn::ShiftRight<16>(a) * hn::ShiftRight<16>(b[v]);
#endif
}

// A run of tiles down the panel, and where it leaves off.
struct Descent {
  const int32_t* a;
  int32_t* sums;
  const int32_t* ahead;
  int64_t ahead_step;
};

template <bool kVnni, int kRows, int kVectors>
HWY_NOINLINE void multiply_tiles(const IntegerBlock& block, int64_t tiles, Descent& descent) {
  const int64_t words = block.words;
  Descent at = descent;
  for (; tiles > 0; --tiles) {
    Integers sums[kRows][kVectors];
    const int32_t* ends[kRows];
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      step(at.a, words);
      ends[r] = at.a;
      GRAVEN_UNROLL
      for (Integers& sum : sums[r]) sum = integers(0);
    }
    const auto add_word = [&](int64_t k, const int32_t* b) GRAVEN_INLINE_LAMBDA {
      Integers weights[kVectors];
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) weights[v] = hn::LoadU(kIntegers, b + v * kLanes);
      GRAVEN_UNROLL
      for (int r = 0; r < kRows; ++r) add_dot_products<kVnni>(sums[r], integers(ends[r][k]), weights);
    };
    const int32_t* panel = block.panel;
    int64_t k = -words;
    for (; k <= -kUnroll; k += kUnroll) {
      __builtin_prefetch(step(at.ahead, at.ahead_step), 0, 2);
      const int32_t* b = step(panel, kUnroll * kPanelWidth);
      GRAVEN_UNROLL
      for (int u = 0; u < kUnroll; ++u) add_word(k + u, b + u * kPanelWidth);
    }
    for (; kUnroll > 1 && k != 0; step(k, 1)) add_word(k, step(panel, kPanelWidth));

    int32_t* out = step(at.sums, kRows * kPanelWidth);
    GRAVEN_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      hn::StoreU(sums[i / kVectors][i % kVectors], kIntegers,
                 out + i / kVectors * kPanelWidth + i % kVectors * kLanes);
  }
  descent = at;
}

template <bool kVnni, size_t... kIndex>
constexpr auto tile_functions(std::index_sequence<kIndex...>) {
  return std::array{&multiply_tiles<kVnni, kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
}

template <bool kVnni>
void multiply(const IntegerBlock& block) {
  static constexpr auto kFunctions =
      tile_functions<kVnni>(std::make_index_sequence<size_t{kTileRows} * kTileVectors>());
  // Tiles of nearly equal height. 32-bit divisions are the faster ones.
  const auto rows = static_cast<int32_t>(block.rows);
  const int32_t tiles = (rows + kTileRows - 1) / kTileRows;
  const auto spread = static_cast<int32_t>(kUnroll * kPanelWidth + tiles - 1) / tiles;
  Descent descent{block.a, block.sums, block.next, std::min(16, spread)};
  const auto run = [&](int64_t count, int64_t height) HWY_ATTR {
    if (count > 0)
      kFunctions[(height - 1) * kTileVectors + (block.columns - 1) / kLanes](block, count, descent);
  };
  run(rows % tiles, rows / tiles + 1);
  run(tiles - rows % tiles, rows / tiles);
}

template <bool kVnni>
void multiply_row(const IntegerRow& row) {
  Integers sums[2 * kTileVectors], weights[2 * kTileVectors];
  for_each_in(sums, [](Integers& sum) GRAVEN_INLINE_LAMBDA { sum = integers(0); });
  for (int64_t k = 0, words = row.words; k < words; ++k) {
    GRAVEN_UNROLL
    for (int v = 0; v < 2 * kTileVectors; ++v)
      weights[v] =
          hn::LoadU(kIntegers, row.panels[v / kTileVectors] + k * kPanelWidth + v % kTileVectors * kLanes);
    add_dot_products<kVnni>(sums, integers(row.a[k]), weights);
  }
  int32_t* to = row.sums;
  for_each_in(sums, [&](Integers sum) GRAVEN_INLINE_LAMBDA { hn::StoreU(sum, kIntegers, step(to, kLanes)); });
}

template <class Value>
void load(const uint8_t* __restrict bytes, int64_t count, uint8_t flip, int32_t* __restrict words) {
  for (int64_t i = 0; i < count; ++i) {
    const Value value = static_cast<uint8_t>(bytes[i] ^ flip);
    std::memcpy(reinterpret_cast<char*>(words) + i * sizeof(Value), &value, sizeof(Value));
  }
}

template <class Access>
HWY_INLINE Integers load_weights(Access access, const int8_t* from) {
  if constexpr (std::is_same_v<Access, Whole>)
    return hn::PromoteTo(kIntegers, hn::LoadU(hn::Rebind<int8_t, Floats>(), from));
  return hn::Xor(load_bytes(access, reinterpret_cast<const uint8_t*>(from)), integers(0x80)) - integers(0x80);
}

// `Value` is as wide as a weight's part of a word.
template <class Value>
void pack(const WeightColumns& arguments, int32_t* __restrict panel, int32_t* __restrict column_sums) {
  constexpr int kPerWord = sizeof(int32_t) / sizeof(Value);
  static constexpr int8_t kZeros[kPanelWidth] = {};
  const WeightColumns w = arguments;
  Integers sums[kTileVectors];
  for (Integers& sum : sums) sum = integers(0);
  for (int64_t row = 0; row < w.rows; row += kPerWord, panel += kPanelWidth) {
    const auto pack_vector = [&](int v, auto access) GRAVEN_INLINE_LAMBDA {
      Integers word = integers(0);
      GRAVEN_UNROLL
      for (int i = kPerWord - 1; i >= 0; --i) {
        const int8_t* from = row + i < w.rows ? w.first + (row + i) * w.row_stride : kZeros;
        const Integers weights = load_weights(access, from + v * kLanes);
        sums[v] += weights;
        word = hn::Or(hn::ShiftLeft<8 * sizeof(Value)>(word), hn::And(weights, integers(Value(-1))));
      }
      hn::StoreU(word, kIntegers, panel + v * kLanes);
    };
    GRAVEN_UNROLL
    for (int v = 0; v < kTileVectors; ++v) {
      const int64_t left = w.columns - v * kLanes;
      if (left <= 0) break;
      !kHasMasks&& left >= kLanes ? pack_vector(v, Whole{})
                                  : pack_vector(v, Partial{static_cast<size_t>(std::min(left, kLanes))});
    }
  }
  for (int v = 0; v < kTileVectors; ++v) hn::StoreU(sums[v], kIntegers, column_sums + v * kLanes);
}

void add_row(const ByteRow& x, const WeightColumns& w, int32_t* sums) {
  constexpr int kTogether = kLanes > 1 ? 4 : 1;
  for (int64_t row = 0; row < w.rows; row += kTogether) {
    // Beyond the last row, that one is taken again, times zero.
    Integers factors[kTogether];
    const int8_t* rows[kTogether];
    GRAVEN_UNROLL
    for (int i = 0; i < kTogether; ++i) {
      factors[i] = integers(row + i < w.rows ? (x.bytes[row + i] ^ x.flip) - x.zero_point : 0);
      rows[i] = w.first + std::min(row + i, w.rows - 1) * w.row_stride;
    }
    for_each_vector(w.columns, [&](int64_t c, auto access) GRAVEN_INLINE_LAMBDA {
      Integers sum = hn::LoadU(kIntegers, sums + c);
      GRAVEN_UNROLL
      for (int i = 0; i < kTogether; ++i) sum += factors[i] * load_weights(access, rows[i] + c);
      hn::StoreU(sum, kIntegers, sums + c);
    });
  }
}

}  // namespace

AddRowFunction find_add_row_function() {
  return add_row;
}

const IntegerGemmKernels* find_integer_gemm_kernels(IntegerMethod method) {
  static const IntegerGemmKernels widened{
      kLanes, kPanelWidth, 2, load<int16_t>, pack<uint16_t>, multiply<false>, multiply_row<false>};
  if (method == IntegerMethod::Widened) return &widened;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  static const IntegerGemmKernels vnni{kLanes,         kPanelWidth,       4, load<uint8_t>, pack<uint8_t>,
                                       multiply<true>, multiply_row<true>};
  if (method == IntegerMethod::Vnni && has_vnni()) return &vnni;
#endif
#if HWY_TARGET == HWY_AVX2
  static const IntegerGemmKernels short_sums{kLanes,
                                             kPanelWidth,
                                             4,
                                             load<uint8_t>,
                                             pack<uint8_t>,
                                             multiply_in_short_sums,
                                             multiply_row_in_short_sums,
                                             survey_panel,
                                             survey_rows};
  if (method == IntegerMethod::ShortSums) return &short_sums;
#endif
  return nullptr;
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_add_row_function);
HWY_EXPORT(find_integer_gemm_kernels);

AddRowFunction add_row_function() {
  return HWY_DYNAMIC_DISPATCH(find_add_row_function)();
}

const IntegerGemmKernels* integer_gemm_kernels(IntegerMethod method) {
  return HWY_DYNAMIC_DISPATCH(find_integer_gemm_kernels)(method);
}

}  // namespace graven::dnn::cpu::simd
#endif
