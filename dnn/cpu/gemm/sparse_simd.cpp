#include "dnn/cpu/gemm/sparse_simd.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/gemm/sparse_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/gemm/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
#if HWY_TARGET != HWY_AVX2

const SparseKernels* find_sparse_kernels() {
  return nullptr;
}

#else
namespace {

constexpr int64_t kPanelWidth = kTileVectors * kLanes;
// Their part of B then fills three quarters of the first-level cache.
constexpr int kMostVectors = 12;

HWY_INLINE const float* start_of(const GemmBlock& block, int64_t row, Terms terms) {
  return block.run_of(row, terms.segment) + terms.first;
}

HWY_INLINE void fetch_terms(const float* a) {
  GRAVEN_UNROLL
  for (int64_t k = 0; k < kMostMaskedTerms; k += kLineElements<float>) __builtin_prefetch(a + k);
}

int64_t mask_terms(const GemmBlock& block, Terms terms, MaskedTerms* rows) {
  constexpr int64_t kRowsAhead = 8;
  int64_t count = 0;
  for (int64_t row = 0; row < block.m; ++row) {
    fetch_terms(start_of(block, std::min(row + kRowsAhead, block.m - 1), terms));
    const float* a = start_of(block, row, terms);
    uint64_t mask = 0;
    const auto mask_vector = [&](int64_t k, auto access) GRAVEN_INLINE_LAMBDA {
      // Unlike Highway's comparison, this one holds for a NaN.
      const __m256 differs = _mm256_cmp_ps(access.load(a + k).raw, _mm256_setzero_ps(), _CMP_NEQ_UQ);
      mask |= static_cast<uint64_t>(_mm256_movemask_ps(differs)) << k;
    };
    if (terms.count == kMostMaskedTerms) {
      GRAVEN_UNROLL
      for (int64_t k = 0; k < kMostMaskedTerms; k += kLanes) mask_vector(k, Whole{});
    } else {
      for_each_vector(terms.count, mask_vector);
    }
    rows[row] = {a, mask};
    count += std::popcount(mask);
  }
  return count;
}

template <int kVectors>
struct Panels {
  static constexpr int kCount = (kVectors + kTileVectors - 1) / kTileVectors;

  HWY_INLINE Panels(const float* b, int64_t stride) {
    GRAVEN_UNROLL
    for (const float*& start : starts) start = step(b, stride);
  }

  HWY_INLINE void fetch(int64_t offset) const {
    GRAVEN_UNROLL
    for (const float* start : starts) __builtin_prefetch(start + offset, 0, 2);
  }

  HWY_INLINE void add_terms(Vector (&sums)[kVectors], const float* a, uint64_t mask) const {
    for (; mask != 0; mask &= mask - 1) {
      const auto k = static_cast<int64_t>(_tzcnt_u64(mask));
      const Vector value = splat(a[k]);
      int64_t offset = k * kPanelWidth * int64_t{sizeof(float)};
      step(offset, 0);  // So that all panels share one index register.
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const char* weights = reinterpret_cast<const char*>(starts[v / kTileVectors]) + offset +
                              v % kTileVectors * sizeof(Vector);
        // As add_product, with the load in the same instruction.
        auto raw = sums[v].raw;
        asm volatile("vfmadd231ps %2, %1, %0"
                     : "+v"(raw)
                     : "v"(value.raw), "m"(*reinterpret_cast<const __m256_u*>(weights)));
        sums[v].raw = raw;
      }
    }
  }

  // Zero times an infinity is NaN, so a zero may be skipped only if this holds.
  HWY_INLINE bool are_finite(uint64_t mask) const {
    static constexpr float kZeros[kMostMaskedTerms] = {};
    Vector sums[kVectors];
    for_each_in(sums, [](Vector& sum) GRAVEN_INLINE_LAMBDA { sum = splat(0); });
    add_terms(sums, kZeros, mask);
    Vector total = splat(0);
    for_each_in(sums, [&](Vector sum) GRAVEN_INLINE_LAMBDA { total += sum; });
    return hn::AllFalse(kFloats, hn::IsNaN(total));
  }

  const float* starts[kCount];
};

template <int kVectors, bool kIsLast>
HWY_NOINLINE void multiply_rows(const GemmBlock& block, const SparsePass& pass) {
  constexpr int64_t kWidth = kVectors * kLanes;
  const Panels<kVectors> panels(pass.b, block.panel_stride);
  const uint64_t all = ~uint64_t{0} >> (kMostMaskedTerms - pass.terms);
  const uint64_t forced = panels.are_finite(all) ? 0 : all;
  HWY_ALIGN float bias[kWidth] = {};
  if (pass.is_first && block.bias != nullptr) std::copy_n(block.bias + pass.column, pass.columns, bias);
  const float* start = pass.is_first ? bias : pass.sums;
  const int64_t start_stride = pass.is_first ? 0 : kWidth;
  float* sums = pass.sums;
  Strip<float> strip{.last_lanes = last_lanes_of<float>(pass.columns),
                     .addend = block.addend != nullptr ? block.addend + pass.column : nullptr,
                     .out = block.out + pass.column};
  // How far B has been fetched, in floats of each panel.
  int64_t fetched = 0;
  const int64_t to_fetch = pass.b_next != nullptr ? pass.terms * kPanelWidth : 0;
  const int64_t fetch_step = (pass.terms + block.m - 1) / block.m * kPanelWidth;
  const int64_t to_next = pass.b_next != nullptr ? pass.b_next - pass.b : 0;

  for (const MaskedTerms *row = pass.rows, *end = row + block.m; row != end; ++row) {
    Tile<float, 1, kVectors> tile;
    tile.start_from(step(start, start_stride), kLanes);
    fetch_terms(row[1].values);
    if constexpr (kIsLast) tile.fetch_results(strip, block.out_stride);
    for (const int64_t goal = std::min(to_fetch, fetched + fetch_step); fetched < goal;
         fetched += kPanelWidth)
      panels.fetch(to_next + fetched);
    panels.add_terms(tile.sums[0], row->values, row->mask | forced);
    if constexpr (kIsLast) {
      tile.finish(strip, block.out_stride, block.activation);
    } else {
      float* to = step(sums, kWidth);
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) Whole().store(tile.sums[0][v], to + v * kLanes);
    }
  }
}

void multiply(const GemmBlock& block, const SparsePass& pass) {
  static constexpr auto kFunctions = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{&multiply_rows<kIndex / 2 + 1, (kIndex % 2 == 1)>...};
  }(std::make_integer_sequence<int, 2 * kMostVectors>());
  kFunctions[(pass.columns - 1) / kLanes * 2 + (pass.is_last ? 1 : 0)](block, pass);
}

}  // namespace

const SparseKernels* find_sparse_kernels() {
  static constexpr SparseKernels kKernels{kMostVectors * kLanes, mask_terms, multiply};
  return &kKernels;
}

#endif
}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_sparse_kernels);

const SparseKernels* sparse_kernels() {
  return HWY_DYNAMIC_DISPATCH(find_sparse_kernels)();
}

}  // namespace graven::dnn::cpu::simd
#endif
