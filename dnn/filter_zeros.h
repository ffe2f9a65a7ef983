#pragma once

#include <cstdint>
#include <vector>

#include "base/function_ref.h"

namespace graven::dnn {

// Patterns of zero weights, through which a huge value can lie in an output's window and yet add nothing to
// its sum. Winograd's check must not count on such a value. Outputs and channels without any weight do not
// matter.
struct FilterZeros {
  // An output ignores a tap in every channel, as under a causal mask, or all outputs ignore it in one
  // channel.
  bool masks_taps = false;
  // For each channel: whether an output ignores it at every tap.
  std::vector<bool> skips_channel;
};

// Of the weights [outputs, taps, channels]. Only the taps that `counts` can be masked.
FilterZeros find_filter_zeros(const float* w, int64_t outputs, int64_t taps, int64_t channels,
                              FunctionRef<bool(int64_t tap)> counts);

}  // namespace graven::dnn
