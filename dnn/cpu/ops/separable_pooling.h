#pragma once

#include "dnn/algorithm.h"
#include "dnn/math/window.h"

namespace graven::dnn::cpu {

// For a Pooling, in the format that `g` says. Null if it is not supported.
KernelPtr separable_pooling(const Problem& problem, const WindowGeometry& g);

}  // namespace graven::dnn::cpu
