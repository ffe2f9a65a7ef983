#pragma once

#include "dnn/algorithm.h"

// Convolutions, forward or transposed, whose vectors run along the lines of an image and not across its
// channels. They suit results of few channels.
namespace graven::dnn::cpu {

// Which images lie in NCHW, although the problem speaks of NHWC.
struct PlanarImages {
  bool source = false, result = false;
};

bool supports_planar(const Problem& problem);
KernelPtr create_planar(const Problem& problem, PlanarImages planar);

}  // namespace graven::dnn::cpu
