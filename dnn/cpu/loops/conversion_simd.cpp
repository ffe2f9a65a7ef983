// Casts that need no type between.
#include "base/parts.h"
#include "dnn/cpu/loops/primitives.h"
#include "dnn/cpu/simd/elemwise.h"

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

template <class T>
using BitsOf = hwy::MakeUnsigned<T>;

// Not 0 unless the value, truncated, is an int32. The operations are on integers, which the compiler may
// reorder.
template <class T>
HWY_INLINE BitsOf<T> beyond_int32(T value) {
  constexpr BitsOf<T> kSign = hwy::SignMask<T>();
  const auto bits = std::bit_cast<BitsOf<T>>(value);
  if constexpr (std::is_floating_point_v<T>) {
    return ((bits & ~kSign) + (kSign - std::bit_cast<BitsOf<T>>(T{0x1p31}))) & kSign;
  } else {
    return std::is_signed_v<T> ? (bits + 0x80000000U) >> 32 : bits >> 31;
  }
}

template <class From, class To>
HWY_NOINLINE void convert_one_by_one(const From* from, To* to) {
  for (int64_t i = 0; i < kLongestBlock; ++i) to[i] = convert<To>(from[i]);
}

// Between floats and integers, vectors may convert only int32, and do not saturate. Most values are that
// small.
template <class From, class To>
void convert_through_int32(const void* x, const void*, const void*, void* out, int64_t count) {
  for (int64_t first = 0; first < count; first += kLongestBlock) {
    const From* from = static_cast<const From*>(x) + first;
    To* to = static_cast<To*>(out) + first;
    BitsOf<From> beyond = 0;
#pragma GCC unroll 2
    for (int64_t i = 0; i < kLongestBlock; ++i) beyond |= beyond_int32(from[i]);
    if (beyond != 0) {
      convert_one_by_one(from, to);
      continue;
    }
    GRAVEN_INDEPENDENT
#pragma GCC unroll 2
    for (int64_t i = 0; i < kLongestBlock; ++i) to[i] = static_cast<To>(static_cast<int32_t>(from[i]));
  }
}

// The compiler does not vectorise this.
void bools_to_floats(const void* x, const void*, const void*, void* out, int64_t count) {
  constexpr hn::Rebind<uint8_t, Floats> bytes;
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto integers = hn::PromoteTo(kTag<int32_t>, hn::LoadU(bytes, static_cast<const uint8_t*>(x) + i));
    Whole().store(hn::Min(hn::ConvertTo(kFloats, integers), splat(1)), static_cast<float*>(out) + i);
  }
}

// These two saturate, as Highway does.
void truncate_floats(const void* x, const void*, const void*, void* out, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector value = Whole().load(static_cast<const float*>(x) + i);
    Whole().store(hn::ConvertTo(kTag<int32_t>, hn::IfThenZeroElse(hn::IsNaN(value), value)),
                  static_cast<int32_t*>(out) + i);
  }
}

void truncate_doubles(const void* x, const void*, const void*, void* out, int64_t count) {
  constexpr hn::Rebind<int32_t, hn::ScalableTag<double>> integers;
#pragma GCC unroll 2
  for (int64_t i = 0; i < count; i += kLanesOf<double>) {
    const auto value = Whole().load(static_cast<const double*>(x) + i);
    hn::StoreU(hn::DemoteTo(integers, hn::IfThenZeroElse(hn::IsNaN(value), value)), integers,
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
  constexpr bool kFromFloat = std::is_floating_point_v<From>, kToFloat = std::is_floating_point_v<To>;
  constexpr bool kToInteger = std::is_integral_v<To> && !std::is_same_v<To, bool>;
  if constexpr (std::is_same_v<From, To>) {
    return {};
  } else if constexpr (kIsNarrowFloat<From> && std::is_same_v<To, float>) {
    if constexpr (std::is_same_v<From, Half>) return kFromHalf;
    return kMapped<&widened<BFloat16>>;
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, Half>) {
    return kToHalf;
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, int32_t>) {
    return {truncate_floats, kLanes, {4, 0, 0, 4}};
  } else if constexpr (std::is_same_v<From, double> && std::is_same_v<To, int32_t>) {
    return {truncate_doubles, kLanesOf<double>, {8, 0, 0, 4}};
  } else if constexpr (std::is_same_v<From, bool> && std::is_same_v<To, float>) {
    return {bools_to_floats, kLanes, {1, 0, 0, 4}};
  } else if constexpr (std::is_floating_point_v<From> && kIsNarrowFloat<To>) {
    return kMapped<&narrowed<From, To>>;
  } else if constexpr (kIsNarrowFloat<From> || kIsNarrowFloat<To> ||
                       (kFromFloat && kToInteger && sizeof(To) < 4) ||
                       (sizeof(From) < 4 && sizeof(To) == 8)) {
    return {};
  } else if constexpr ((kFromFloat && kToInteger) || (!kFromFloat && kToFloat && sizeof(From) == 8)) {
    return {convert_through_int32<From, To>, kLongestBlock, {sizeof(From), 0, 0, sizeof(To)}};
  } else if constexpr (kToInteger && std::is_signed_v<To>) {
    // Signs matter only to what widens.
    return find_for<From, std::make_unsigned_t<To>>();
  } else if constexpr (!kFromFloat && !kToFloat && std::is_signed_v<From> && sizeof(To) <= sizeof(From)) {
    return find_for<std::make_unsigned_t<From>, To>();
  } else {
    return kMapped<&converted<From, To>>;
  }
}

constexpr bool kMayCast = kLoopsCalculate || std::ranges::any_of(kDTypes, [](const DTypeRow& row) {
                            return row.name != "float32" && has_part(Part::Kind::DType, row.name);
                          });

// Loops hold conditions, positions and steps of casts in these types, whatever their tensors have.
template <class T>
inline constexpr bool kIsHeld =
    kHasDType<T> || (kMayCast && (std::is_same_v<T, bool> || (std::is_signed_v<T> && sizeof(T) >= 4)));

}  // namespace

Primitive find_conversion(DType from, DType to) {
  return visit(from, [&]<class From>(From) HWY_ATTR {
    return visit(to, []<class To>(To) HWY_ATTR {
      if constexpr (kIsHeld<From> && kIsHeld<To>) return find_for<From, To>();
      return Primitive();
    });
  });
}

void count_row(int64_t first, int64_t step, int64_t count, int64_t* out) {
  for (int64_t i = 0; i < count; ++i, first += step) out[i] = first;
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_conversion);
HWY_EXPORT(count_row);

Primitive conversion(DType from, DType to) {
  return HWY_DYNAMIC_DISPATCH(find_conversion)(from, to);
}

void count_up(int64_t first, int64_t step, int64_t count, int64_t* out) {
  HWY_DYNAMIC_DISPATCH(count_row)(first, step, count, out);
}

}  // namespace graven::dnn::cpu::simd
#endif
