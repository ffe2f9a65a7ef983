// The elementwise modes that are a few instructions, in every type.
#include <span>

#include "dnn/cpu/loops/primitives.h"
#include "dnn/math/elemwise.h"

#include "base/parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/loops/arithmetic_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/loops/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

using enum ElemwiseMode;

// Vectors divide only floats, and a double holds enough of the quotient to truncate it.
template <class T>
T quotient(int32_t a, int32_t b) {
  const auto truncated =
      static_cast<uint32_t>(static_cast<int32_t>(static_cast<double>(a) / (b == 0 || b == -1 ? 1 : b)));
  return static_cast<T>(b == 0 ? 0 : b == -1 ? 0 - truncated : truncated);
}

template <class T, ElemwiseMode kMode>
T ternary(T a, T b, T c) {
  if constexpr (std::is_floating_point_v<T>) {
    return math::on_floats(kMode, a, b, c);
  } else if constexpr (kMode == Max || kMode == Min || kMode == Relu || kMode == Clip || kMode == Sign) {
    return math::on_any_number(kMode, a, b, c);
  } else if constexpr (kMode == Negate || kMode == Abs) {
    // The compiler would not find its way back from 64 bits.
    return kMode == Abs && a >= T{} ? a : static_cast<T>(0 - static_cast<std::make_unsigned_t<T>>(a));
  } else if constexpr (kMode == Not && !std::is_same_v<T, bool>) {
    return ~a;
  } else if constexpr (kMode == Divide) {
    return quotient<T>(a, b);
  } else if constexpr ((kMode == ShiftLeft || kMode == ShiftRight) && is_unsigned(dtype_of<T>())) {
    return b >= 8 * sizeof(T) ? 0 : kMode == ShiftLeft ? a << b : a >> b;
  } else if constexpr (std::is_same_v<T, uint64_t>) {
    return math::on_uint64(kMode, a, b, c);
  } else {
    return static_cast<T>(math::on_integers(kMode, std::is_same_v<T, bool>, a, b, c));
  }
}

template <class T, ElemwiseMode kMode>
auto binary(T a, T b) {
  if constexpr (signature(kMode).gives_bool) {
    return kMode == Equal ? a == b : kMode == Less ? a < b : a <= b;
  } else {
    return ternary<T, kMode>(a, b, b);
  }
}

template <class T, ElemwiseMode kMode>
auto unary(T a) {
  if constexpr (kMode == IsNan) {
    return static_cast<bool>(std::isnan(a));
  } else {
    return ternary<T, kMode>(a, a, a);
  }
}

template <class T>
T choose(bool condition, T if_true, T if_false) {
  return condition ? if_true : if_false;
}

template <class T>
bool has_magnitude(T a, T b) {
  return std::fabs(a) == b;
}

// The modes of a narrow float that only look at its bits.
template <class T>
struct NarrowBits {
  static constexpr int16_t kSize = INT16_MAX;
  static constexpr int16_t kOne = std::is_same_v<T, Half> ? 0x3c00 : 0x3f80;
  static constexpr int16_t kInfinity = std::is_same_v<T, Half> ? 0x7c00 : 0x7f80;

  static int16_t abs(int16_t a) { return static_cast<int16_t>(a & kSize); }
  static int16_t negate(int16_t a) { return static_cast<int16_t>(a ^ ~kSize); }
  static bool is_nan(int16_t a) { return abs(a) > kInfinity; }
  static int16_t sign(int16_t a) {
    const bool stays = static_cast<uint16_t>(abs(a) - 1) >= kInfinity;  // A zero, or NaN.
    return stays ? a : static_cast<int16_t>((a & ~kSize) | kOne);
  }
  static bool equal(int16_t a, int16_t b) {
    const int16_t compared_bits = abs(a) == 0 ? kSize : -1;
    const int16_t nan = is_nan(a) ? -1 : 0;
    return static_cast<int16_t>(((a ^ b) & compared_bits) | nan) == 0;
  }
  static bool has_magnitude(int16_t a, int16_t b) {
    const int16_t wanted = b == INT16_MIN ? int16_t{0} : b;
    const int16_t nan = is_nan(a) ? -1 : 0;
    return static_cast<int16_t>((abs(a) ^ wanted) | nan) == 0;
  }
};

template <class T, ElemwiseMode kMode>
constexpr Primitive primitive_for() {
  if constexpr (kMode == Where) {
    return kMapped<&choose<T>>;
  } else if constexpr (signature(kMode).arity == 1) {
    return kMapped<&unary<T, kMode>>;
  } else if constexpr (signature(kMode).arity == 2) {
    return kMapped<&binary<T, kMode>>;
  } else {
    return kMapped<&ternary<T, kMode>>;
  }
}

struct Row {
  ElemwiseMode mode;
  Primitive primitive;
};

template <class T, ElemwiseMode... kModes>
constexpr Row kRows[] = {{kModes, primitive_for<T, kModes>()}...};

HWY_NOINLINE Primitive find_among(ElemwiseMode mode, std::initializer_list<std::span<const Row>> tables) {
  for (std::span<const Row> rows : tables) {
    if (const auto row = std::ranges::find(rows, mode, &Row::mode); row != rows.end()) return row->primitive;
  }
  return {};
}

template <class T>
Primitive find_for(ElemwiseMode mode) {
  if constexpr (std::is_same_v<T, bool>) {
    return find_among(mode == Max   ? Or
                      : mode == Min ? And
                                    : mode,
                      {kRows<T, And, Or, Xor, Not, ShiftLeft, ShiftRight, Equal>, kRows<uint8_t, Where>});
  } else if constexpr (std::is_integral_v<T>) {
    if constexpr (std::is_same_v<T, int32_t> || sizeof(T) == 1) {
      if (mode == Divide) return primitive_for<T, Divide>();
    }
    // The first of these do not tell signed from unsigned.
    return find_among(mode, {kRows<std::make_unsigned_t<T>, Add, Subtract, Multiply, Negate, And, Or, Xor,
                                   Not, ShiftLeft, Equal, Where>,
                             kRows<T, Max, Min, Relu, Clip, Abs, Sign, ShiftRight, Less, LessEqual>});
  } else if constexpr (std::is_same_v<T, float>) {
    // The others are in simd/elemwise.cpp.
    return find_among(mode, {kRows<T, Sign, Round, Equal, Less, LessEqual, IsNan>, kRows<uint32_t, Where>});
  } else if constexpr (std::is_same_v<T, double>) {
    return find_among(
        mode,
        {kRows<T, Add, Subtract, Multiply, Divide, Max, Min, Negate, Abs, Sign, Reciprocal, Sqrt, Floor, Ceil,
               Round, Relu, LeakyRelu, Clip, HardSigmoid, HardSwish, Equal, Less, LessEqual, IsNan>,
         kRows<uint64_t, Where>});
  } else {
    static constexpr Row kNarrowRows[] = {{Abs, kMapped<&NarrowBits<Half>::abs>},
                                          {Negate, kMapped<&NarrowBits<Half>::negate>},
                                          {Sign, kMapped<&NarrowBits<T>::sign>},
                                          {IsNan, kMapped<&NarrowBits<T>::is_nan>},
                                          {Equal, kMapped<&NarrowBits<T>::equal>}};
    return find_among(mode, {kNarrowRows});
  }
}

}  // namespace

Primitive find_arithmetic(ElemwiseMode mode, DType dtype) {
  return visit(dtype, [&]<class T>(T) HWY_ATTR {
    if constexpr (kHasDType<T>) return find_for<T>(mode);
    return Primitive();
  });
}

Primitive find_magnitude_equals(DType dtype) {
  return visit(dtype, []<class T>(T) HWY_ATTR {
    if constexpr (!kHasDType<T> || std::is_integral_v<T>) {
      return Primitive();
    } else if constexpr (std::is_floating_point_v<T>) {
      return kMapped<&has_magnitude<T>>;
    } else {
      return kMapped<&NarrowBits<T>::has_magnitude>;
    }
  });
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_arithmetic);
HWY_EXPORT(find_magnitude_equals);

Primitive magnitude_equals(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_magnitude_equals)(dtype);
}

Primitive arithmetic(ElemwiseMode mode, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_arithmetic)(mode, dtype);
}

}  // namespace graven::dnn::cpu::simd
#endif
