#pragma once

#include <optional>
#include "dnn/algorithm.h"

// Kinds of problem that the fusion rules of every back end look for.
namespace graven::dnn {

bool is_forward_convolution(const Problem& problem);
bool transposes_to_nhwc(const Problem& problem);
// Of an NHWC image multiplied by a factor for each sample and channel: the input that holds the factors.
std::optional<size_t> channel_gate_of(const Problem& problem);

}  // namespace graven::dnn
