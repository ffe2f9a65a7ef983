// Running sums and products. Neighbouring lines advance together, so memory is read in its order, and the
// compiler vectorises across them.
#include <algorithm>

#include "dnn/cpu/loops/scan_simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/loops/scan_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

// Integers wrap, and a long sum of floats must not drift.
template <class T, bool kIsProduct>
void scan(const void* from, void* to, const ScanLines& lines) {
  using Total = std::conditional_t<std::is_integral_v<T>, T, double>;
  constexpr Total kIdentity = kIsProduct ? 1 : 0;
  constexpr int64_t kLeastTogether = 4;
  const auto [count, length, stride, matrices, matrix_stride] = lines;
  Total totals[ScanLines::kMost];
  for (int64_t matrix = 0; matrix < matrices; ++matrix) {
    const T* x = static_cast<const T*>(from) + matrix * matrix_stride;
    T* y = static_cast<T*>(to) + matrix * matrix_stride;
    const auto advance = [&](Total total, int64_t at) GRAVEN_INLINE_LAMBDA {
      total = kIsProduct ? total * x[at] : total + x[at];
      y[at] = static_cast<T>(total);
      return total;
    };
    if (count < kLeastTogether) {
      for (int64_t line = 0; line < count; ++line) {
        Total total = kIdentity;
        for (int64_t i = 0; i < length; ++i) total = advance(total, i * stride + line);
      }
      continue;
    }
    // Two elements of a line share the load and the store of its total.
    std::fill_n(totals, count, kIdentity);
    int64_t i = 0;
    for (; i + 1 < length; i += 2) {
      GRAVEN_INDEPENDENT
      for (int64_t line = 0; line < count; ++line)
        totals[line] = advance(advance(totals[line], i * stride + line), (i + 1) * stride + line);
    }
    if (i == length) continue;
    GRAVEN_INDEPENDENT
    for (int64_t line = 0; line < count; ++line) advance(totals[line], i * stride + line);
  }
}

template <class T>
ScanFunction find_for(bool is_product) {
  return is_product ? scan<T, true> : scan<T, false>;
}

}  // namespace

ScanFunction find_scan_function(DType dtype, bool is_product) {
  switch (dtype) {
    case DType::Float32: return find_for<float>(is_product);
    case DType::Float64: return find_for<double>(is_product);
    case DType::Int32: return find_for<uint32_t>(is_product);
    case DType::Int64: return find_for<uint64_t>(is_product);
    default: return nullptr;
  }
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_scan_function);

ScanFunction scan_function(DType dtype, bool is_product) {
  return HWY_DYNAMIC_DISPATCH(find_scan_function)(dtype, is_product);
}

}  // namespace graven::dnn::cpu::simd
#endif
