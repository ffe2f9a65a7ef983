#pragma once

#include <array>
#include <map>
#include <optional>

#include "base/elemwise_modes.h"
#include "graph/graph.h"

// For recognizing arithmetic by what it computes, however an exporter ordered and grouped it.
namespace graven::passes {

bool is_elemwise(Var var, ElemwiseMode mode);
// The value of a constant with one element.
std::optional<double> scalar_of(Var var);
// Whether two numbers differ by no more than a few roundings to `dtype`.
bool nearly_equal(double a, double b, DType dtype);

// A polynomial in two unknowns, x and y.
class Formula {
 public:
  Formula(double constant = 0) { add_term({0, 0}, constant); }
  static Formula x() { return unknown({1, 0}); }
  static Formula y() { return unknown({0, 1}); }
  // What `result` computes, if it is a short polynomial in these variables and scalar constants, and
  // one that floats follow: its constants may be regrouped, and no terms cancel.
  static std::optional<Formula> of(Var result, Var x, Var y = {});

  double coefficient(int power_of_x, int power_of_y = 0) const;
  // Whether its coefficients are moderate factors, and its constant term a small offset.
  bool may_be_regrouped() const;
  bool matches(const Formula& other, DType dtype) const;

  friend Formula operator+(Formula a, const Formula& b);
  friend Formula operator*(const Formula& a, const Formula& b);

 private:
  using Powers = std::array<int, 2>;
  static Formula unknown(Powers powers);
  void add_term(Powers powers, double coefficient);

  std::map<Powers, double> terms_;  // NaN where terms of opposite signs met.
};

// Whether `result` computes `expected` from x and y.
bool computes(Var result, const Formula& expected, Var x, Var y = {});

struct Scaled {
  Var var;
  double factor = 1;
};

// Splits off a positive scalar factor.
std::optional<Scaled> as_scaled(Var var);

// The variables that `result` might be a Formula in, the nearest first. It is the first itself.
Vars unknowns_of(Var result);

// Only then is a quotient a product. Otherwise 21 * (1 / 7) is above 3, and its ceiling is 4.
bool has_exact_reciprocal(double number, DType dtype);

}  // namespace graven::passes
