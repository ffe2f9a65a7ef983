#pragma once

#include <unordered_map>

#include "graph/graph.h"
#include "runtime/evaluate.h"

// The rule for every rewrite that regroups float arithmetic: it moves only moderate factors and small
// offsets. With other constants the order is part of the meaning. (x - y) * inf is an infinity where x * inf
// - y * inf is NaN, and (x + 12582912) - 12582912 rounds x to an integer.
namespace graven::passes {

// Zero, or so far from both ends of float32 that a value of 1e30 can be multiplied by it. False for NaN.
bool is_moderate_factor(double size);
// Whether adding it to a value near 1 keeps four decimals of that value. False for NaN.
bool is_small_offset(double size);

// Measures the variables of one graph.
class ConstantSizes {
 public:
  // The largest magnitude. NaN if an element is NaN, or the value is not known at compile time.
  double of(Var var);

 private:
  double measure(Var var);

  runtime::Evaluator evaluator_;
  std::unordered_map<size_t, double> known_;
};

}  // namespace graven::passes
