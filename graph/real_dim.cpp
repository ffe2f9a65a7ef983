#include "graph/real_dim.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace graven {
namespace {

using Kind = Dim::Kind;
using Bounds = std::pair<double, double>;

constexpr Bounds kAnyReal{-INFINITY, INFINITY};

double compute(Kind kind, double a, double b) {
  const bool has_nan = std::isnan(a) || std::isnan(b);
  switch (kind) {
    case Kind::RealAdd: return a + b;
    case Kind::RealMultiply: return a * b;
    case Kind::RealDivide: return a / b;
    case Kind::RealMin: return has_nan ? NAN : std::min(a, b);
    case Kind::RealMax: return has_nan ? NAN : std::max(a, b);
    case Kind::RealFloor: return std::floor(a);
    case Kind::RealRound: return std::nearbyint(a);
    case Kind::RealSqrt: return std::sqrt(a);
    case Kind::ToFloat32: return convert<float>(a);
    case Kind::ToFloat16: return convert<double>(Half(a));
    default: fail("there is no dimension kind {}", static_cast<int>(kind));
  }
}

Bounds bounds_of(RealDim real) {
  if (const std::optional<double> value = real.constant()) return {*value, *value};
  const Dim term = real.term();
  return term.kind() >= Kind::ToReal ? Bounds(term.lowest(), term.highest()) : kAnyReal;
}

RealDim step(Kind kind, RealDim a, RealDim b = 0) {
  return RealDim::from_term(Dim::apply(kind, a.term(), b.term()));
}

}  // namespace

Dim evaluate_real_term(Kind kind, int64_t left, int64_t right) {
  if (kind == Kind::ToReal) return RealDim(static_cast<double>(left)).term();
  if (kind == Kind::ToInteger) return convert<int64_t>(std::bit_cast<double>(left));
  return RealDim(compute(kind, std::bit_cast<double>(left), std::bit_cast<double>(right))).term();
}

// On finite operands each step is monotonic in either one, so its extremes lie at the corners.
Bounds bounds_of_real_term(Kind kind, Dim left, Dim right) {
  if (kind == Kind::ToReal) return {left.lowest(), left.highest()};
  const RealDim a = RealDim::from_term(left);
  const RealDim b = RealDim::from_term(right);
  const auto [a_low, a_high] = bounds_of(a);
  const auto [b_low, b_high] = bounds_of(b);
  if (kind == Kind::ToInteger) {
    const auto truncated = [](double bound) { return std::clamp(std::trunc(bound), -0x1p63, 0x1p63); };
    return {truncated(a_low), truncated(a_high)};
  }
  const std::array corners{compute(kind, a_low, b_low), compute(kind, a_low, b_high),
                           compute(kind, a_high, b_low), compute(kind, a_high, b_high)};
  const bool may_divide_by_zero = kind == Kind::RealDivide && b_low <= 0 && b_high >= 0;
  const bool has_finite_corners = std::ranges::all_of(corners, [](double x) { return std::isfinite(x); });
  if (!a.is_bounded() || !b.is_bounded() || may_divide_by_zero || !has_finite_corners) return kAnyReal;
  return {std::ranges::min(corners), std::ranges::max(corners)};
}

RealDim RealDim::from_term(Dim term) {
  RealDim real = 0;
  real.term_ = term;
  return real;
}

std::optional<double> RealDim::constant() const {
  return term_.is_constant() ? std::optional(std::bit_cast<double>(term_.value())) : std::nullopt;
}

bool RealDim::is_bounded() const {
  const auto [low, high] = bounds_of(*this);
  return std::isfinite(low) && std::isfinite(high);
}

RealDim RealDim::rounded_to(DType dtype) const {
  if (dtype == DType::Float64) return *this;
  const Kind kind = dtype == DType::Float32 ? Kind::ToFloat32 : Kind::ToFloat16;
  return term_.kind() == kind ? *this : step(kind, *this);
}

RealDim operator+(RealDim a, RealDim b) {
  return step(Kind::RealAdd, a, b);
}

RealDim operator-(RealDim a, RealDim b) {
  return a + -b;
}

RealDim operator-(RealDim a) {
  return a * -1;
}

RealDim operator*(RealDim a, RealDim b) {
  return step(Kind::RealMultiply, a, b);
}

RealDim operator/(RealDim a, RealDim b) {
  return step(Kind::RealDivide, a, b);
}

RealDim min(RealDim a, RealDim b) {
  return step(Kind::RealMin, a, b);
}

RealDim max(RealDim a, RealDim b) {
  return step(Kind::RealMax, a, b);
}

RealDim floor(RealDim a) {
  return step(Kind::RealFloor, a);
}

RealDim ceil(RealDim a) {
  return -floor(-a);
}

RealDim round(RealDim a) {
  return step(Kind::RealRound, a);
}

RealDim sqrt(RealDim a) {
  return step(Kind::RealSqrt, a);
}

}  // namespace graven
