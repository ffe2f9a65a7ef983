#pragma once

#include "runtime/evaluate.h"

namespace graven::importer {

// The elements of a small tensor that is computed from shapes and constants alone, as expressions that take
// the model's own steps. Empty if they depend on data, or are floats other than converted integers.
std::optional<Dims> symbolic_values(Var var, runtime::Evaluator& evaluator);

// Likewise for whole numbers that decide a shape. These are simplified where floats would not round, and the
// graph gets a check that they do not.
std::optional<Dims> symbolic_extents(Var var, runtime::Evaluator& evaluator);

// One element of a small tensor.
struct Element {
  using Source = std::pair<size_t, int64_t>;  // The id of a variable, and a position in it.

  std::optional<Dim> value;
  Source source;  // Without a value: what it is a copy of. Elements with one source are equal.
};
using Elements = std::vector<Element>;

// As symbolic_extents, for integers of a fixed shape of which some may depend on data.
Elements partly_symbolic_extents(Var var, runtime::Evaluator& evaluator);

// 1 where a < b, else 0.
Dim is_less(Dim a, Dim b);

}  // namespace graven::importer
