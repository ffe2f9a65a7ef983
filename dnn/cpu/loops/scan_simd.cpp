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
  const T* x = static_cast<const T*>(from);
  T* y = static_cast<T*>(to);
  const int64_t count = lines.count, length = lines.length, stride = lines.stride;
  const auto advance = [&](Total& total, int64_t at) GRAVEN_INLINE_LAMBDA {
    total = kIsProduct ? total * x[at] : total + x[at];
    y[at] = static_cast<T>(total);
  };
  if (count == 1) {
    Total total = kIsProduct ? 1 : 0;
    for (int64_t i = 0; i < length; ++i) advance(total, i * stride);
    return;
  }
  Total totals[ScanLines::kMost];
  std::fill_n(totals, count, kIsProduct ? 1 : 0);
  for (int64_t i = 0; i < length; ++i) {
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
