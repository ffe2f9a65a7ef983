#include "dnn/filter_zeros.h"

namespace graven::dnn {
namespace {

// A dense filter is left at its first element.
bool are_zeros(const float* first, int64_t count, int64_t stride) {
  for (int64_t i = 0; i < count; ++i) {
    if (first[i * stride] != 0) return false;
  }
  return true;
}

}  // namespace

FilterZeros find_filter_zeros(const float* w, int64_t outputs, int64_t taps, int64_t channels,
                              FunctionRef<bool(int64_t tap)> counts) {
  FilterZeros zeros{.skips_channel = std::vector<bool>(channels)};
  for (int64_t output = 0; output < outputs; ++output) {
    const float* own = w + output * taps * channels;
    if (are_zeros(own, taps * channels, 1)) continue;
    for (int64_t tap = 0; tap < taps; ++tap)
      zeros.masks_taps = zeros.masks_taps || (counts(tap) && are_zeros(own + tap * channels, channels, 1));
    for (int64_t channel = 0; channel < channels; ++channel) {
      if (are_zeros(own + channel, taps, channels)) zeros.skips_channel[channel] = true;
    }
  }
  for (int64_t channel = 0; channel < channels; ++channel) {
    if (are_zeros(w + channel, outputs * taps, channels)) continue;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const float* column = w + tap * channels + channel;
      zeros.masks_taps = zeros.masks_taps || (counts(tap) && are_zeros(column, outputs, taps * channels));
    }
  }
  return zeros;
}

}  // namespace graven::dnn
