#include "dnn/cpu/ops/pooling_simd.h"

#include <algorithm>

#include "base/parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/ops/pooling_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/ops/maximum-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

// Long sums are added up in pieces of this many terms, which keeps their rounding error small.
constexpr size_t kPieceTerms = 256;

// kChains vectors at a time. The last ones are moved back into the line, so they may overlap or be the same.
template <bool kTakesMaximum, int64_t kChains, class D>
HWY_NOINLINE void pool_with(D d, const LinePooling& arguments) {
  using T = hn::TFromD<D>;
  using Limits = std::numeric_limits<T>;
  constexpr int64_t kBytes = hn::MaxLanes(D()) * sizeof(T);
  const LinePooling p = arguments;
  const T identity = !kTakesMaximum ? 0 : Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  const auto scale = hn::Set(d, static_cast<T>(p.scale));
  for (int64_t line = 0; line < p.lines; ++line) {
    for (int64_t first = 0; first < p.line_bytes; first += kChains * kBytes) {
      int64_t places[kChains];
      hn::Vec<D> results[kChains], earlier[kChains];
      GRAVEN_UNROLL
      for (int64_t i = 0; i < kChains; ++i) {
        places[i] = std::min(first + i * kBytes, p.line_bytes - kBytes);
        results[i] = earlier[i] = hn::Set(d, identity);
      }
      for (size_t tap = 0; tap < p.offsets.size(); ++tap) {
        const std::byte* from = p.from + line * p.from_stride + p.offsets[tap];
        GRAVEN_UNROLL
        for (int64_t i = 0; i < kChains; ++i) {
          const auto x = hn::LoadU(d, reinterpret_cast<const T*>(from + places[i]));
          results[i] = kTakesMaximum ? maximum_in(d, results[i], x) : results[i] + x;
        }
        if (!kTakesMaximum && tap % kPieceTerms == kPieceTerms - 1) [[unlikely]] {
          GRAVEN_UNROLL
          for (int64_t i = 0; i < kChains; ++i) {
            earlier[i] = earlier[i] + results[i];
            results[i] = hn::Zero(d);
          }
        }
      }
      GRAVEN_UNROLL
      for (int64_t i = 0; i < kChains; ++i) {
        if constexpr (!kTakesMaximum) results[i] = (earlier[i] + results[i]) * scale;
        hn::StoreU(results[i], d, reinterpret_cast<T*>(p.to + line * p.to_stride + places[i]));
      }
    }
  }
}

template <class T, bool kTakesMaximum>
void pool_lines(const LinePooling& p) {
  constexpr int64_t kVectorBytes = kLanesOf<T> * sizeof(T), kShortBytes = 16;
  if constexpr (kVectorBytes >= kShortBytes) {
    if (p.line_bytes > 2 * kVectorBytes) return pool_with<kTakesMaximum, 4>(kTag<T>, p);
    if (p.line_bytes >= kShortBytes)
      return pool_with<kTakesMaximum, 2>(hn::CappedTag<T, kShortBytes / sizeof(T)>(), p);
  }
  pool_with<kTakesMaximum, 1>(hn::CappedTag<T, 1>(), p);
}

template <class D>
HWY_INLINE void keep_even_with(D d, const LinePooling& arguments) {
  constexpr int64_t kWidth = hn::MaxLanes(D());
  const LinePooling p = arguments;
  const int64_t count = p.line_bytes / int64_t{sizeof(float)};
  for (int64_t line = 0; line < p.lines; ++line) {
    const auto* from = reinterpret_cast<const float*>(p.from + line * p.from_stride);
    auto* to = reinterpret_cast<float*>(p.to + line * p.to_stride);
    for (int64_t next = 0; next < count; next += kWidth) {
      const int64_t i = std::min(next, count - kWidth);
      hn::Vec<D> even, odd;
      hn::LoadInterleaved2(d, from + 2 * i, even, odd);
      hn::StoreU(even, d, to + i);
    }
  }
}

void keep_even(const LinePooling& p) {
  using Eight = hn::CappedTag<float, 8>;
  p.line_bytes >= int64_t{sizeof(hn::Vec<Eight>)} ? keep_even_with(Eight(), p)
                                                  : keep_even_with(hn::CappedTag<float, 1>(), p);
}

template <class T>
PoolLines find_for(bool takes_maximum) {
  if constexpr (kHasDType<T>) {
    if (takes_maximum) return pool_lines<T, true>;
    if constexpr (std::is_floating_point_v<T>) return pool_lines<T, false>;
  }
  return nullptr;
}

}  // namespace

PoolLines find_keep_even() {
  return keep_even;
}

PoolLines find_pool_lines(DType dtype, bool takes_maximum) {
  switch (dtype) {
    case DType::Float32: return find_for<float>(takes_maximum);
    case DType::Float64: return find_for<double>(takes_maximum);
    case DType::Int8: return find_for<int8_t>(takes_maximum);
    case DType::UInt8: return find_for<uint8_t>(takes_maximum);
    default: return nullptr;
  }
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_keep_even);
HWY_EXPORT(find_pool_lines);

PoolLines keep_even_function() {
  return HWY_DYNAMIC_DISPATCH(find_keep_even)();
}

PoolLines pool_lines_function(DType dtype, bool takes_maximum) {
  return HWY_DYNAMIC_DISPATCH(find_pool_lines)(dtype, takes_maximum);
}

}  // namespace graven::dnn::cpu::simd
#endif
