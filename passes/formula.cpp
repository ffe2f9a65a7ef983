#include "passes/formula.h"

#include <algorithm>

#include "opr/elemwise.h"
#include "passes/constant_sizes.h"

namespace graven::passes {
namespace {

using enum ElemwiseMode;

// Enough for the longest spelling of GELU's cubic.
constexpr int kMaxDepth = 6;

bool is_arithmetic(Var var) {
  return is_float(var.dtype()) &&
         std::ranges::any_of(std::array{Add, Subtract, Multiply, Divide, Negate, Power},
                             [&](ElemwiseMode mode) { return is_elemwise(var, mode); });
}

std::optional<Formula> expand(Var var, Var x, Var y, int depth);

std::optional<Formula> expand_node(Var var, Var x, Var y, int depth) {
  if (var == x) return Formula::x();
  if (var == y) return Formula::y();
  // A zero would hide an infinity that it multiplies.
  if (const auto value = scalar_of(var)) return *value != 0 ? value : std::nullopt;
  if (depth == 0 || !is_arithmetic(var)) return std::nullopt;

  const Vars& operands = var.node->inputs;
  const std::optional<Formula> a = expand(operands.front(), x, y, depth - 1);
  const std::optional<Formula> b = a ? expand(operands.back(), x, y, depth - 1) : std::nullopt;
  if (!a || !b) return std::nullopt;
  const double number = scalar_of(operands.back()).value_or(0);
  switch (var.node->as<opr::Elemwise>()->mode) {
    case Add: return *a + *b;
    case Subtract: return *a + *b * -1;
    case Multiply: return *a * *b;
    case Negate: return *a * -1;
    case Divide: return number != 0 ? std::optional(*a * (1 / number)) : std::nullopt;
    default: break;
  }
  if (number == 2) return *a * *a;
  if (number == 3) return *a * *a * *a;
  return std::nullopt;
}

std::optional<Formula> expand(Var var, Var x, Var y, int depth) {
  std::optional<Formula> formula = expand_node(var, x, y, depth);
  return formula && formula->may_be_regrouped() ? formula : std::nullopt;
}

}  // namespace

bool is_elemwise(Var var, ElemwiseMode mode) {
  const auto* param = var.node->as<opr::Elemwise>();
  return param != nullptr && param->mode == mode;
}

std::optional<double> scalar_of(Var var) {
  const Tensor& value = var.constant();
  if (!value || value.count() != 1) return std::nullopt;
  return value.to_vector<double>()[0];
}

bool nearly_equal(double a, double b, DType dtype) {
  const double epsilon = dtype == DType::Float16 ? 0x1p-10 : dtype == DType::Float32 ? 0x1p-23 : 0x1p-52;
  return std::abs(a - b) <= 2 * epsilon * std::min(std::abs(a), std::abs(b));
}

Formula Formula::unknown(Powers powers) {
  Formula result;
  result.add_term(powers, 1);
  return result;
}

void Formula::add_term(Powers powers, double coefficient) {
  if (coefficient == 0) return;
  double& sum = terms_[powers];
  const bool cancels = sum * coefficient < 0;
  sum = cancels ? NAN : sum + coefficient;
}

std::optional<Formula> Formula::of(Var result, Var x, Var y) {
  return expand(result, x, y, kMaxDepth);
}

double Formula::coefficient(int power_of_x, int power_of_y) const {
  const auto term = terms_.find({power_of_x, power_of_y});
  return term == terms_.end() ? 0 : term->second;
}

bool Formula::may_be_regrouped() const {
  return is_small_offset(coefficient(0)) &&
         std::ranges::all_of(terms_, [](const auto& term) { return is_moderate_factor(term.second); });
}

bool Formula::matches(const Formula& other, DType dtype) const {
  return std::ranges::equal(terms_, other.terms_, [&](const auto& a, const auto& b) {
    return a.first == b.first && nearly_equal(a.second, b.second, dtype);
  });
}

Formula operator+(Formula a, const Formula& b) {
  for (const auto& [powers, coefficient] : b.terms_) a.add_term(powers, coefficient);
  return a;
}

Formula operator*(const Formula& a, const Formula& b) {
  Formula result;
  for (const auto& [i, left] : a.terms_) {
    for (const auto& [j, right] : b.terms_) result.add_term({i[0] + j[0], i[1] + j[1]}, left * right);
  }
  return result;
}

bool computes(Var result, const Formula& expected, Var x, Var y) {
  const std::optional<Formula> actual = Formula::of(result, x, y);
  return actual && actual->matches(expected, result.dtype());
}

std::optional<Scaled> as_scaled(Var var) {
  if (!is_elemwise(var, Multiply) && !is_elemwise(var, Divide)) return std::nullopt;
  for (Var x : var.node->inputs) {
    if (x.type() != var.type() || scalar_of(x)) continue;
    const double factor = Formula::of(var, x).value_or(0).coefficient(1);
    if (factor > 0 && computes(var, factor * Formula::x(), x)) return Scaled{x, factor};
  }
  return std::nullopt;
}

Vars unknowns_of(Var result) {
  constexpr size_t kMost = 12;
  Vars found{result};
  for (size_t next = 0; next < found.size() && found.size() < kMost; ++next) {
    if (!is_arithmetic(found[next])) continue;
    for (Var operand : found[next].node->inputs) {
      if (!scalar_of(operand) && std::ranges::count(found, operand) == 0) found.push_back(operand);
    }
  }
  return found;
}

bool has_exact_reciprocal(double number, DType dtype) {
  constexpr int kHalfExponents = 14;
  int exponent = 0;
  return is_float(dtype) && std::abs(std::frexp(number, &exponent)) == 0.5 &&
         std::abs(exponent) < kHalfExponents;
}

}  // namespace graven::passes
