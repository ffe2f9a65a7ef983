#pragma once

#include <optional>

#include "dnn/fusion.h"
#include "schema/activation.h"

namespace graven::dnn::cuda {

// Of activation(a) * b or a * b.
struct Gating {
  size_t gate_input;
  schema::Activation activation;
};

std::optional<Gating> gating_of(const Problem& problem);
// The node that gates the result of one of these by that of the other.
std::optional<size_t> gating_between(const Dag& dag, size_t one, size_t other);

}  // namespace graven::dnn::cuda
