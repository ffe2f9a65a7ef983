#pragma once

#include "dnn/device.h"

namespace graven::dnn::cpu {

// A depthwise convolution with the convolution before it, the pointwise one after it, or both, line by line,
// so that the wide tensors between them never leave the cache.
Fusion fuse_separable_chain(std::span<const Problem> chain);
// The start of squeeze-and-excite: such a chain ends in its depthwise convolution, whose lines are also
// averaged while they are in the cache.
Fusion fuse_averaged_depthwise(std::span<const Problem> chain, size_t depthwise);

}  // namespace graven::dnn::cpu
