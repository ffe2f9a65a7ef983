#pragma once

#include "compiler/calibrate.h"
#include "passes/narrow_floats.h"

namespace graven::compiler {

// The float32 variables that reach a finite magnitude above `limit` on some sample, and those of a graph or
// body that no sample gives any values.
passes::VarSet find_large_values(const Graph& graph, const Calibration& calibration, double limit);

}  // namespace graven::compiler
