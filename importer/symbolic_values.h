#pragma once

#include "runtime/evaluate.h"

namespace graven::importer {

// The elements of a small tensor that is computed from shapes and constants alone, as expressions that take
// the model's own steps. Empty if they depend on data, or are floats other than converted integers.
std::optional<Dims> symbolic_values(Var var, runtime::Evaluator& evaluator);

// Likewise for whole numbers that decide a shape. These are simplified where floats would not round, and the
// graph gets a check that they do not.
std::optional<Dims> symbolic_extents(Var var, runtime::Evaluator& evaluator);

// 1 where a < b, else 0.
Dim is_less(Dim a, Dim b);

}  // namespace graven::importer
