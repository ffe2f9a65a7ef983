// Casts among the types of four bytes and more, and between a narrower type and its nearest of those.
#include "dnn/cpu/loops/primitives.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/loops/conversion_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/loops/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

template <class T>
inline constexpr bool kIsNarrowFloat = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

template <class From, class To>
To converted(From value) {
  return convert<To>(value);
}

// A struct would not be vectorised, so these handle the bits of a narrow float.
template <class Narrow>
float widened(uint16_t bits) {
  return static_cast<float>(std::bit_cast<Narrow>(bits));
}

template <class From, class Narrow>
uint16_t narrowed(From value) {
  return convert<Narrow>(value).bits;
}

// Highway saturates, too.
void truncate_floats(const void* x, const void*, const void*, void* out, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector value = Whole().load(static_cast<const float*>(x) + i);
    Whole().store(hn::ConvertTo(kTag<int32_t>, hn::IfThenZeroElse(hn::IsNaN(value), value)),
                  static_cast<int32_t*>(out) + i);
  }
}

// x86 converts float16 itself. Highway's code for other targets does not round to nearest.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
constexpr hn::Rebind<hwy::float16_t, Floats> kHalves;

void widen_halves(const void* x, const void*, const void*, void* out, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    Whole().store(hn::PromoteTo(kFloats, hn::LoadU(kHalves, static_cast<const hwy::float16_t*>(x) + i)),
                  static_cast<float*>(out) + i);
  }
}

void narrow_to_halves(const void* x, const void*, const void*, void* out, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    hn::StoreU(hn::DemoteTo(kHalves, Whole().load(static_cast<const float*>(x) + i)), kHalves,
               static_cast<hwy::float16_t*>(out) + i);
  }
}

constexpr Primitive kFromHalf{widen_halves, kLanes, {2, 0, 0, 4}};
constexpr Primitive kToHalf{narrow_to_halves, kLanes, {4, 0, 0, 2}};
#else
constexpr Primitive kFromHalf = kMapped<&widened<Half>>;
constexpr Primitive kToHalf = kMapped<&narrowed<float, Half>>;
#endif

template <class From, class To>
constexpr Primitive find_for() {
  constexpr bool kAreWide = sizeof(From) >= 4 && (sizeof(To) >= 4 || std::is_same_v<To, bool>);
  constexpr bool kHasInt32 = std::is_same_v<From, int32_t> || std::is_same_v<To, int32_t>;
  constexpr bool kIsByteToFloat = std::is_same_v<From, uint8_t> && std::is_same_v<To, float>;
  if constexpr (std::is_same_v<From, To>) {
    return {};
  } else if constexpr (kIsNarrowFloat<From> && std::is_same_v<To, float>) {
    if constexpr (std::is_same_v<From, Half>) return kFromHalf;
    return kMapped<&widened<BFloat16>>;
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, Half>) {
    return kToHalf;
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, int32_t>) {
    return {truncate_floats, kLanes, {4, 0, 0, 4}};
  } else if constexpr (std::is_floating_point_v<From> && kIsNarrowFloat<To>) {
    return kMapped<&narrowed<From, To>>;
  } else if constexpr (kIsNarrowFloat<From> || kIsNarrowFloat<To> ||
                       !(kAreWide || kHasInt32 || kIsByteToFloat)) {
    return {};
  } else if constexpr (std::is_integral_v<From> && std::is_integral_v<To> && std::is_signed_v<To>) {
    return kMapped<&converted<From, std::make_unsigned_t<To>>>;
  } else {
    return kMapped<&converted<From, To>>;
  }
}

}  // namespace

Primitive find_conversion(DType from, DType to) {
  return visit(from, [&]<class From>(From) HWY_ATTR {
    return visit(to, []<class To>(To) HWY_ATTR { return find_for<From, To>(); });
  });
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_conversion);

Primitive conversion(DType from, DType to) {
  return HWY_DYNAMIC_DISPATCH(find_conversion)(from, to);
}

}  // namespace graven::dnn::cpu::simd
#endif
