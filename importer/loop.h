#pragma once

#include "importer/scope.h"

// What ONNX's Loop and Scan have in common.
namespace graven::importer {

struct Iteration {
  Var condition;  // Empty for always.
  Values carried;
  Vars scanned;
};

struct Loop {
  Var limit, condition;  // Either may be empty.
  Values initial;
  // Converts one iteration. The names of its nodes begin with `prefix`. Nothing if it has a gap.
  FunctionRef<std::optional<Iteration>(Target& target, Gaps& gaps, Var number, const Values& carried,
                                       const std::string& prefix)>
      convert;
  bool reads_list = false;  // A sequence of known length, which dissolves if the loop is unrolled.
};

// Gives the last carried values, then the scanned ones of all iterations along a new axis 0. Nothing if the
// body has a gap. The loop becomes a While, or is unrolled where only that can serve.
std::optional<Values> convert_loop(const Loop& loop, Scope& scope);

}  // namespace graven::importer
