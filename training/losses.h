#pragma once

#include <optional>

#include "graph/graph.h"

// Each gives a mean, as a scalar.
namespace graven::training {

struct CrossEntropy {
  std::optional<int64_t> ignored_label;  // Such rows do not count. If all are ignored, the loss is 0.
  double label_smoothing = 0;            // The share of the target that is spread over all classes.
};

// From logits (..., classes) and integer labels (...). A label out of range fails the run.
Var cross_entropy(Var logits, Var labels, const CrossEntropy& options = {});

// From logits, and probabilities of the same shape.
Var binary_cross_entropy(Var logits, Var targets);

Var mean_squared_error(Var predictions, Var targets);

}  // namespace graven::training
