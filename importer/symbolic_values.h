#pragma once

#include "runtime/evaluate.h"

namespace graven::importer {

// The elements of a small tensor that is computed from shapes and constants alone, as expressions. Empty if
// they depend on data, or are not whole numbers.
std::optional<Dims> symbolic_values(Var var, runtime::Evaluator& evaluator);

// 1 where a < b, else 0.
Dim is_less(Dim a, Dim b);

struct Fraction {
  Dim numerator;
  int64_t denominator = 1;  // Positive.
};

// The simplest fraction that rounds to this float32, as 7/10 does to 0.7F, if there is a small one.
std::optional<Fraction> as_fraction(double value);

}  // namespace graven::importer
