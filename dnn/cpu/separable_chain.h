#pragma once

#include "dnn/device.h"

namespace graven::dnn::cpu {

// A depthwise convolution with the convolution before it, the pointwise one after it, or both, line by line,
// so that the wide tensors between them never leave the cache.
Fusion fuse_separable_chain(std::span<const Problem> chain);

}  // namespace graven::dnn::cpu
