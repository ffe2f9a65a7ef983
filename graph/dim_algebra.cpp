// The canonical form of a Dim is a polynomial whose variables are symbols, quotients, minima, maxima and
// truncated reals.
#include <algorithm>
#include <map>
#include <numeric>

#include "base/checked.h"
#include "graph/dim.h"
#include "graph/real_dim.h"

namespace graven {
namespace {

using Kind = Dim::Kind;

constexpr size_t kMaxTerms = 128;

int64_t checked_floor_div(int64_t a, int64_t b) {
  require(b != 0, "a dimension is divided by zero");
  if (b == -1) return checked_multiply(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

bool before(Dim a, Dim b) {
  return a.hash() < b.hash();
}

// Higher degrees first, which makes this a monomial order and division terminate.
struct MonomialOrder {
  bool operator()(const Dims& a, const Dims& b) const {
    if (a.size() != b.size()) return a.size() > b.size();
    return std::lexicographical_compare(a.begin(), a.end(), b.begin(), b.end(), before);
  }
};

}  // namespace

class Polynomial {
 public:
  Polynomial() = default;

  explicit Polynomial(Dim dim) {
    for (; dim.kind() == Kind::Add; dim = dim.left()) add_product(dim.right());
    add_product(dim);
  }

  Dim to_dim() const {
    std::optional<Dim> sum;
    for (const auto& [factors, coefficient] : terms_) {
      std::optional<Dim> term;
      if (coefficient != 1 || factors.empty()) term = coefficient;
      for (Dim factor : factors) term = term ? Dim::intern(Kind::Multiply, *term, factor) : factor;
      sum = sum ? Dim::intern(Kind::Add, *sum, *term) : term;
    }
    return sum.value_or(0);
  }

  Polynomial& operator+=(const Polynomial& other) {
    for (const auto& [factors, coefficient] : other.terms_) add(factors, coefficient);
    return *this;
  }

  Polynomial operator*(const Polynomial& other) const {
    Polynomial result;
    for (const auto& [a, a_coefficient] : terms_) {
      for (const auto& [b, b_coefficient] : other.terms_) {
        Dims factors;
        std::merge(a.begin(), a.end(), b.begin(), b.end(), std::back_inserter(factors), before);
        result.add(factors, checked_multiply(a_coefficient, b_coefficient));
      }
    }
    return result;
  }

  static Dim divide(Dim a, Dim b) {
    if (b.is_constant()) {
      require(b != 0, "a dimension is divided by zero");
      return b.value() < 0 ? divide(-a, -b) : Polynomial(a).divide_by_constant(b.value());
    }
    Polynomial numerator(a);
    Polynomial denominator(b);
    if (const auto quotient = numerator.exact_quotient(denominator)) return quotient->to_dim();
    // (6*n*h) / (4*n) is (6*h) / 4.
    const Polynomial primitive = denominator.scaled_down(denominator.content(0));
    if (const auto quotient = numerator.exact_quotient(primitive)) {
      return quotient->divide_by_constant(denominator.content(0));
    }
    return Dim::intern(Kind::FloorDivide, a, b);
  }

  static Dim extreme(Kind kind, Dim a, Dim b) {
    const bool is_min = kind == Kind::Min;
    if (provably_at_most(a, b)) return is_min ? a : b;
    if (provably_at_most(b, a)) return is_min ? b : a;
    return before(a, b) ? Dim::intern(kind, a, b) : Dim::intern(kind, b, a);
  }

 private:
  void add(const Dims& factors, int64_t coefficient) {
    int64_t& sum = terms_[factors];
    sum = checked_add(sum, coefficient);
    if (sum == 0) terms_.erase(factors);
    require(terms_.size() <= kMaxTerms && factors.size() <= kMaxTerms, "a symbolic dimension is too complex");
  }

  void add_product(Dim dim) {
    Dims factors;
    for (; dim.kind() == Kind::Multiply; dim = dim.left()) factors.push_back(dim.right());
    if (!dim.is_constant()) factors.push_back(dim);
    std::ranges::reverse(factors);
    add(factors, dim.is_constant() ? dim.value() : 1);
  }

  // The greatest common divisor of `start` and the coefficients.
  int64_t content(int64_t start) const {
    for (const auto& [factors, coefficient] : terms_)
      start = std::gcd(start, checked_multiply(coefficient, -1));
    return start;
  }

  Polynomial scaled_down(int64_t divisor) const {
    Polynomial result;
    for (const auto& [factors, coefficient] : terms_)
      result.add(factors, checked_floor_div(coefficient, divisor));
    return result;
  }

  Dim divide_by_constant(int64_t divisor) const {
    // Whole multiples leave the floor: (4*n + h + 5) / 2 is 2*n + 2 + (h + 1) / 2.
    Polynomial whole;
    Polynomial rest;
    int64_t offset = 0;
    for (const auto& [factors, coefficient] : terms_) {
      if (factors.empty()) {
        whole.add({}, checked_floor_div(coefficient, divisor));
        offset = coefficient % divisor + (coefficient % divisor < 0 ? divisor : 0);
      } else if (coefficient % divisor == 0) {
        whole.add(factors, coefficient / divisor);
      } else {
        rest.add(factors, coefficient);
      }
    }
    if (rest.terms_.empty()) return whole.to_dim();
    const int64_t common = rest.content(divisor);
    const Dim inner = rest.scaled_down(common).to_dim();
    offset /= common;
    divisor /= common;
    // (h / 2 + 1) / 2 is (h + 2) / 4, so repeated downsampling stays one quotient.
    if (inner.kind() == Kind::FloorDivide && inner.right().is_constant()) {
      return whole.to_dim() + divide(inner.left() + inner.right() * offset, inner.right() * divisor);
    }
    return whole.to_dim() + Dim::intern(Kind::FloorDivide, inner + offset, divisor);
  }

  std::optional<Polynomial> exact_quotient(const Polynomial& divisor) const {
    const auto& [lead, lead_coefficient] = *divisor.terms_.begin();
    Polynomial quotient;
    Polynomial rest = *this;
    while (!rest.terms_.empty()) {
      const auto& [top, coefficient] = *rest.terms_.begin();
      const int64_t ratio = checked_floor_div(coefficient, lead_coefficient);
      if (checked_multiply(ratio, lead_coefficient) != coefficient ||
          !std::includes(top.begin(), top.end(), lead.begin(), lead.end(), before)) {
        return std::nullopt;
      }
      Dims factors;
      std::set_difference(top.begin(), top.end(), lead.begin(), lead.end(), std::back_inserter(factors),
                          before);
      quotient.add(factors, ratio);
      Polynomial step;
      step.add(factors, checked_multiply(ratio, -1));
      rest += step * divisor;
    }
    return quotient;
  }

  std::map<Dims, int64_t, MonomialOrder> terms_;
};

Dim Dim::apply(Kind kind, Dim left, Dim right) {
  switch (kind) {
    case Kind::Add: return left + right;
    case Kind::Multiply: return left * right;
    case Kind::FloorDivide: return floor_div(left, right);
    case Kind::Min: return min(left, right);
    case Kind::Max: return max(left, right);
    default: break;
  }
  require(kind >= Kind::ToInteger && kind <= Kind::RealSqrt, "dimension kind {} takes no operands",
          static_cast<int>(kind));
  if (left.is_constant() && right.is_constant()) return evaluate_real_term(kind, left.value(), right.value());
  return intern(kind, left, right);
}

Dim operator+(Dim a, Dim b) {
  if (a.is_constant() && b.is_constant()) return checked_add(a.value(), b.value());
  return (Polynomial(a) += Polynomial(b)).to_dim();
}

Dim operator*(Dim a, Dim b) {
  if (a.is_constant() && b.is_constant()) return checked_multiply(a.value(), b.value());
  return (Polynomial(a) * Polynomial(b)).to_dim();
}

Dim operator-(Dim a) {
  return a * -1;
}

Dim operator-(Dim a, Dim b) {
  return a + -b;
}

Dim floor_div(Dim a, Dim b) {
  if (a.is_constant() && b.is_constant()) return checked_floor_div(a.value(), b.value());
  return Polynomial::divide(a, b);
}

Dim ceil_div(Dim a, Dim b) {
  return b.lowest() >= 0 ? floor_div(a + b - 1, b) : -floor_div(-a, b);
}

Dim min(Dim a, Dim b) {
  return Polynomial::extreme(Kind::Min, a, b);
}

Dim max(Dim a, Dim b) {
  return Polynomial::extreme(Kind::Max, a, b);
}

Dim product(std::span<const Dim> dims) {
  return std::accumulate(dims.begin(), dims.end(), Dim(1), std::multiplies<>());
}

bool provably_at_most(Dim a, Dim b) {
  if (a.is_constant() && b.is_constant()) return a.value() <= b.value();
  // Comparing bounds first keeps constants like INT64_MIN, which mean "no limit", out of the subtraction.
  if (a == b || a.highest() <= b.lowest()) return true;
  if (a.lowest() > b.highest()) return false;
  if (a.kind() == Kind::Min && (a.left() == b || a.right() == b)) return true;
  if (b.kind() == Kind::Max && (b.left() == a || b.right() == a)) return true;
  return (b - a).lowest() >= 0;
}

bool provably_less(Dim a, Dim b) {
  if (a.is_constant() && b.is_constant()) return a.value() < b.value();
  if (a.highest() < b.lowest()) return true;
  return a != b && a.lowest() < b.highest() && (b - a).lowest() > 0;
}

bool may_equal(Dim a, Dim b) {
  return !provably_less(a, b) && !provably_less(b, a);
}

}  // namespace graven
