#pragma once

#include "importer/target.h"

namespace graven::importer {

// The shape that ONNX's Reshape gives x, for opr::reshape. In `shape`, -1 stands for the rest and, if
// `zero_copies`, 0 for the extent of x; either may appear only when the model runs.
Dims reshape_target(Var x, Var shape, bool zero_copies, Target& target);

}  // namespace graven::importer
