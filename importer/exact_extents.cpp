#include "importer/exact_extents.h"

#include <cmath>

namespace graven::importer {
namespace {

using Kind = Dim::Kind;

struct Fraction {
  Dim numerator;
  int64_t denominator = 1;  // A power of two.
};

using Exact = std::optional<Fraction>;

Exact as_fraction(double value) {
  constexpr int64_t kLargestDenominator = 1024;
  constexpr double kLargest = 1 << 16;  // Adding more would round the halves of an ordinary extent.
  if (!(std::abs(value) <= kLargest)) return std::nullopt;
  for (int64_t denominator = 1; denominator <= kLargestDenominator; denominator *= 2) {
    const double numerator = value * static_cast<double>(denominator);
    if (numerator == std::floor(numerator)) return Fraction{static_cast<int64_t>(numerator), denominator};
  }
  return std::nullopt;
}

// Each bit of a factor is one that the extent cannot use before the product is rounded.
Exact as_short_factor(double value) {
  constexpr int kMostBits = 4;
  int exponent = 0;
  const double digits = std::ldexp(std::frexp(value, &exponent), kMostBits);
  return digits == std::floor(digits) ? as_fraction(value) : std::nullopt;
}

Exact times(const Exact& a, const Exact& b) {
  if (!a || !b) return std::nullopt;
  return Fraction{a->numerator * b->numerator, (Dim(a->denominator) * b->denominator).value()};
}

// Add, Min or Max.
Exact combined(Kind kind, const Exact& a, const Exact& b) {
  if (!a || !b) return std::nullopt;
  const int64_t denominator = std::max(a->denominator, b->denominator);
  const Dim left = a->numerator * (denominator / a->denominator);
  const Dim right = b->numerator * (denominator / b->denominator);
  return Fraction{Dim::apply(kind, left, right), denominator};
}

Dim truncated(const Fraction& x) {
  if (x.denominator == 1) return x.numerator;
  return floor_div(max(x.numerator, 0), x.denominator) - floor_div(max(-x.numerator, 0), x.denominator);
}

// Terms share their parts, so each is visited once.
class Simplifier {
 public:
  Dim integer(Dim dim) {
    if (dim.is_constant() || dim.kind() == Kind::Symbol) return dim;
    if (!integers_.contains(dim)) integers_[dim] = simplify_integer(dim);
    return integers_[dim];
  }

  Exact real(Dim term) {
    if (const auto value = RealDim::from_term(term).constant()) return as_fraction(*value);
    if (!reals_.contains(term)) reals_[term] = simplify_real(term);
    return reals_[term];
  }

 private:
  Dim simplify_integer(Dim dim) {
    if (dim.kind() != Kind::ToInteger)
      return Dim::apply(dim.kind(), integer(dim.left()), integer(dim.right()));
    const Exact exact = real(dim.left());
    return exact ? truncated(*exact) : dim;
  }

  Exact simplify_real(Dim term) {
    const std::optional<double> left = RealDim::from_term(term.left()).constant();
    const std::optional<double> right = RealDim::from_term(term.right()).constant();
    switch (term.kind()) {
      case Kind::ToReal: return Fraction{integer(term.left())};
      case Kind::ToFloat32: return real(term.left());
      case Kind::RealAdd: return combined(Kind::Add, real(term.left()), real(term.right()));
      case Kind::RealMin: return combined(Kind::Min, real(term.left()), real(term.right()));
      case Kind::RealMax: return combined(Kind::Max, real(term.left()), real(term.right()));
      case Kind::RealMultiply:
        if (left) return times(real(term.right()), as_short_factor(*left));
        return right ? times(real(term.left()), as_short_factor(*right)) : std::nullopt;
      case Kind::RealDivide:
        return right && as_fraction(*right) ? times(real(term.left()), as_short_factor(1 / *right))
                                            : std::nullopt;
      case Kind::RealFloor: return floored(term);
      default: return std::nullopt;
    }
  }

  Exact floored(Dim term) {
    const Exact exact = real(term.left());
    if (exact) return Fraction{floor_div(exact->numerator, exact->denominator)};
    const bool fits = term.lowest() > -0x1p62 && term.highest() < 0x1p62;
    return fits ? Exact(Fraction{RealDim::from_term(term).to_integer()}) : std::nullopt;
  }

  std::unordered_map<Dim, Dim, DimHash> integers_;
  std::unordered_map<Dim, Exact, DimHash> reals_;
};

}  // namespace

// Other scales multiply in float32, as ONNX does, so that 10 * 0.7F is 7 and 90 * 1.3F is below 117.
Dim scaled_extent(Dim extent, double scale) {
  if (const Exact exact = as_short_factor(scale))
    return floor_div(extent * exact->numerator, exact->denominator);
  const auto single = [](RealDim real) { return real.rounded_to(DType::Float32); };
  return single(single(RealDim::from_integer(extent)) * single(scale)).to_integer();
}

Dim without_rounding(Dim dim) {
  return Simplifier().integer(dim);
}

bool is_whole(RealDim real) {
  if (const auto value = real.constant()) return std::abs(*value) < 0x1p62 && *value == std::floor(*value);
  const Exact exact = Simplifier().real(real.term());
  return exact && exact->denominator == 1;
}

}  // namespace graven::importer
