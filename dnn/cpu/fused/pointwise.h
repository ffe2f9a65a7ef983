#pragma once

#include "dnn/device.h"

namespace graven::dnn::cpu {

// A pointwise convolution with the Concat of channels before it, the elementwise node before it, or both.
// They make the rows of one task at a time, which never leave the cache.
Fusion fuse_pointwise_chain(std::span<const Problem> chain);

}  // namespace graven::dnn::cpu
