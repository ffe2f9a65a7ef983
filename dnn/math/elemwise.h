#pragma once

#include <cmath>
#include <cstdint>

#include "dnn/math/host_device.h"
#include "schema/activation.h"
#include "schema/elemwise.h"

// The meaning of every Elemwise mode, on one element.
namespace graven::dnn::math {

// NaN passes through both.
template <class T>
GRAVEN_HOST_DEVICE T maximum(T a, T b) {
  return a < b || std::isnan(static_cast<double>(b)) ? b : a;
}

template <class T>
GRAVEN_HOST_DEVICE T minimum(T a, T b) {
  return b < a || std::isnan(static_cast<double>(b)) ? b : a;
}

template <class T>
GRAVEN_HOST_DEVICE T clip(T x, T low, T high) {
  return minimum(maximum(x, low), high);
}

// Modulo takes the divisor's sign, as in Python; Remainder takes the dividend's, as in C.
template <class T>
GRAVEN_HOST_DEVICE T modulo_from(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

template <class T>
GRAVEN_HOST_DEVICE T on_any_number(schema::ElemwiseMode mode, T a, T b, T c) {
  using Mode = schema::ElemwiseMode;
  switch (mode) {
    case Mode::Max: return maximum(a, b);
    case Mode::Min: return minimum(a, b);
    case Mode::Sign: return a > 0 ? 1 : a < 0 ? -1 : a;
    case Mode::Relu: return maximum<T>(a, 0);
    case Mode::Clip: return clip(a, b, c);
    case Mode::Equal: return a == b;
    case Mode::Less: return a < b;
    case Mode::LessEqual: return a <= b;
    default: return a != 0 ? b : c;  // Where
  }
}

// T is float or double. A bool is 0 or 1.
template <class T>
GRAVEN_HOST_DEVICE T on_floats(schema::ElemwiseMode mode, T a, T b, T c) {
  using Mode = schema::ElemwiseMode;
  switch (mode) {
    case Mode::Add: return a + b;
    case Mode::Subtract: return a - b;
    case Mode::Multiply: return a * b;
    case Mode::Divide: return a / b;
    case Mode::Power: return std::pow(a, b);
    case Mode::Modulo: return modulo_from(std::fmod(a, b), b);
    case Mode::Remainder: return std::fmod(a, b);
    case Mode::Negate: return -a;
    case Mode::Abs: return std::fabs(a);
    case Mode::Reciprocal: return 1 / a;
    case Mode::Sqrt: return std::sqrt(a);
    case Mode::Exp: return std::exp(a);
    case Mode::Expm1: return std::expm1(a);
    case Mode::Log: return std::log(a);
    case Mode::Floor: return std::floor(a);
    case Mode::Ceil: return std::ceil(a);
    case Mode::Round: return std::nearbyint(a);
    case Mode::Erf: return std::erf(a);
    case Mode::Sin: return std::sin(a);
    case Mode::Cos: return std::cos(a);
    case Mode::Tan: return std::tan(a);
    case Mode::Asin: return std::asin(a);
    case Mode::Acos: return std::acos(a);
    case Mode::Atan: return std::atan(a);
    case Mode::Sinh: return std::sinh(a);
    case Mode::Cosh: return std::cosh(a);
    case Mode::Tanh: return std::tanh(a);
    case Mode::Asinh: return std::asinh(a);
    case Mode::Acosh: return std::acosh(a);
    case Mode::Atanh: return std::atanh(a);
    case Mode::LeakyRelu: return a < 0 ? a * b : a;
    case Mode::Sigmoid: return 1 / (1 + std::exp(-a));
    case Mode::HardSigmoid: return clip<T>(a * b + c, 0, 1);
    case Mode::HardSwish: return a * clip<T>(a / 6 + T(0.5), 0, 1);
    case Mode::Silu: return a / (1 + std::exp(-a));
    case Mode::Gelu: return T(0.5) * a * std::erfc(a * T(-0.70710678118654752440));
    // (1 + tanh(u)) / 2 is sigmoid(2u), and the constant is 2 * sqrt(2 / pi).
    case Mode::GeluTanh: return a / (1 + std::exp(T(-1.5957691216057307118) * (a + T(0.044715) * a * a * a)));
    case Mode::Softplus: return maximum<T>(a, 0) + std::log1p(std::exp(-std::fabs(a)));
    case Mode::IsNan: return std::isnan(a);
    default: return on_any_number(mode, a, b, c);
  }
}

GRAVEN_HOST_DEVICE inline uint64_t wrapping_power(uint64_t base, uint64_t exponent) {
  uint64_t result = 1;
  uint64_t square = base;
  for (uint64_t rest = exponent; rest != 0; rest >>= 1, square *= square) {
    if ((rest & 1) != 0) result *= square;
  }
  return result;
}

GRAVEN_HOST_DEVICE inline int64_t integer_power(int64_t base, int64_t exponent) {
  return exponent < 0 && base != 1 && base != -1 ? 0 : static_cast<int64_t>(wrapping_power(base, exponent));
}

// Overflow wraps, division truncates, and dividing by zero gives 0, as in NumPy.
GRAVEN_HOST_DEVICE inline int64_t on_integers(schema::ElemwiseMode mode, bool is_bool, int64_t a, int64_t b,
                                              int64_t c) {
  using Mode = schema::ElemwiseMode;
  const uint64_t x = a;
  const uint64_t y = b;
  switch (mode) {
    case Mode::Add: return static_cast<int64_t>(x + y);
    case Mode::Subtract: return static_cast<int64_t>(x - y);
    case Mode::Multiply: return static_cast<int64_t>(x * y);
    case Mode::Divide: return b == 0 ? 0 : b == -1 ? static_cast<int64_t>(0 - x) : a / b;
    case Mode::Power: return integer_power(a, b);
    case Mode::Modulo: return b == 0 || b == -1 ? 0 : modulo_from(a % b, b);
    case Mode::Remainder: return b == 0 || b == -1 ? 0 : a % b;
    case Mode::Negate: return static_cast<int64_t>(0 - x);
    case Mode::Abs: return static_cast<int64_t>(a < 0 ? 0 - x : x);
    case Mode::LeakyRelu: return a < 0 ? static_cast<int64_t>(x * y) : a;
    case Mode::And: return a & b;
    case Mode::Or: return a | b;
    case Mode::Xor: return a ^ b;
    case Mode::Not: return is_bool ? a ^ 1 : ~a;
    case Mode::ShiftLeft: return y < 64 ? static_cast<int64_t>(x << y) : 0;
    case Mode::ShiftRight: return a >> (y < 64 ? y : 63);
    default: return on_any_number(mode, a, b, c);
  }
}

// The operands are the bits of uint64 values. Narrower unsigned types fit on_integers as they are.
GRAVEN_HOST_DEVICE inline int64_t on_uint64(schema::ElemwiseMode mode, int64_t a, int64_t b, int64_t c) {
  using Mode = schema::ElemwiseMode;
  const uint64_t x = a;
  const uint64_t y = b;
  switch (mode) {
    case Mode::Divide: return static_cast<int64_t>(y == 0 ? 0 : x / y);
    case Mode::Modulo:
    case Mode::Remainder: return static_cast<int64_t>(y == 0 ? 0 : x % y);
    case Mode::Power: return static_cast<int64_t>(wrapping_power(x, y));
    case Mode::ShiftRight: return static_cast<int64_t>(y < 64 ? x >> y : 0);
    case Mode::Sign: return x != 0 ? 1 : 0;
    case Mode::Abs:
    case Mode::Relu:
    case Mode::LeakyRelu: return a;
    case Mode::Max: return x < y ? b : a;
    case Mode::Min: return y < x ? b : a;
    case Mode::Clip: return static_cast<int64_t>(clip<uint64_t>(x, y, c));
    case Mode::Less: return x < y ? 1 : 0;
    case Mode::LessEqual: return x <= y ? 1 : 0;
    default: return on_integers(mode, false, a, b, c);
  }
}

// An activation as the Elemwise mode that takes (x, alpha, beta).
GRAVEN_HOST_DEVICE constexpr schema::ElemwiseMode mode_of(schema::ActivationKind kind) {
  using Kind = schema::ActivationKind;
  using Mode = schema::ElemwiseMode;
  switch (kind) {
    case Kind::Relu: return Mode::Relu;
    case Kind::LeakyRelu: return Mode::LeakyRelu;
    case Kind::Sigmoid: return Mode::Sigmoid;
    case Kind::HardSigmoid: return Mode::HardSigmoid;
    case Kind::HardSwish: return Mode::HardSwish;
    case Kind::Silu: return Mode::Silu;
    case Kind::Tanh: return Mode::Tanh;
    case Kind::Gelu: return Mode::Gelu;
    case Kind::GeluTanh: return Mode::GeluTanh;
    default: return Mode::Clip;
  }
}

template <class T>
GRAVEN_HOST_DEVICE T activate(schema::ActivationKind kind, T x, T alpha, T beta) {
  return kind == schema::ActivationKind::Identity ? x : on_floats(mode_of(kind), x, alpha, beta);
}

}  // namespace graven::dnn::math
