#pragma once

#include "dnn/device.h"

namespace graven::dnn::cpu {

// The end of squeeze-and-excite: a factor for each channel of each sample, then a pointwise convolution. The
// factors go into the filter, which is far smaller than the image.
Fusion fuse_gated_convolution(std::span<const Problem> chain);

}  // namespace graven::dnn::cpu
