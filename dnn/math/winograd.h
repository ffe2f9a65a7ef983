#pragma once

#include <cmath>

#include "dnn/math/host_device.h"

// When Winograd's method may compute a tile. Its rounding error in every output grows with the largest pixel
// of the patch, so that pixel must not dwarf any output's own window. Sizes are compared as energies: sums of
// the squares of the inputs, each times the scale of its channel.
namespace graven::dnn::math {

// Of the largest pixel to the weakest window. The error then stays near 1e-5 of that window's outputs.
inline constexpr float kMostWinogradEnergyRatio = 32 * 32;
// In a patch with less, the squares of the weaker windows underflow.
inline constexpr float kLeastWinogradEnergy = 0x1p-100F;

// From the largest weight of a channel, and of all channels. An energy overflows before a transform can, and
// is finite for inputs from 1e-24 to 1e9.
GRAVEN_HOST_DEVICE inline float winograd_channel_scale(float own_weight, float largest_weight) {
  if (largest_weight > 0x1p60F) return INFINITY;
  const float share = own_weight > largest_weight * 0x1p-60F ? own_weight / largest_weight : 0x1p-60F;
  return share * 0x1p30F;
}

}  // namespace graven::dnn::math
