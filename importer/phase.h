#pragma once

#include "graph/graph.h"

namespace graven::importer {

// The condition to use for Where(condition, if_true, if_false): the same, except in the phase of a spectrum.
//
// PyTorch exports atan2(y, x) as atan(y / x), plus or minus pi by whether y > 0. So on the negative real axis
// it gives -pi, where the model was trained with +pi. A real signal's first bin lies on that axis whenever
// its sum is negative. ONNX Runtime's transform rounds that bin to the side of +pi, unless its length is a
// power of two. Ours is exact, so for those other lengths the condition becomes y >= 0.
Var condition_for_phase(Var condition, Var if_true, Var if_false);

}  // namespace graven::importer
