#pragma once

#include "graph/graph.h"

namespace graven::importer::microsoft {

// `positions` has the first three axes of x, with an extent of 1 for its heads.
Var rotate_to_positions(Var x, Var positions, Var cosines, Var sines, bool interleaved);

}  // namespace graven::importer::microsoft
