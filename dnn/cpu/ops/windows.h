#pragma once

#include "dnn/algorithm.h"

namespace graven::dnn::cpu {

// SlidingWindowTranspose, or null. With `taps_first`, each channel of input 0 has the axes of the window
// before those of its positions.
KernelPtr sum_patches(const Problem& problem, bool taps_first);

}  // namespace graven::dnn::cpu
