#pragma once

#include <optional>

#include "compiler/calibrate.h"

namespace graven::compiler {

struct Compression {
  std::optional<std::string> weights;  // "int8", "int4" or "fp16".
  std::optional<int64_t> block_size;   // How many of those integers share a scale.
  // "int8" lets products with block-quantised weights round their other operand, and "fp32" forbids it.
  // Without it, the model decides.
  std::optional<std::string> activations;
  // With the error of each node's weight.
  std::function<void(const std::vector<NodeLoss>& worst_first)> report;
};

// Refuses unknown names, and options that do not go together.
void check(const Compression& compression);

// Stores the large weights in fewer bits, but for those of the nodes in `keep_float`. What reads them still
// computes in floats. No pass may fold constants afterwards.
GraphPtr compress_weights(const Graph& graph, const Compression& compression,
                          const std::vector<std::string>& keep_float);

// Refuses int8 activations if no entry point, once compressed, has a product for them.
void require_use_for_activations(const Compression& compression, const std::vector<GraphPtr>& entry_points);
// Applies `Compression::activations`.
GraphPtr allow_rounded_activations(const Graph& graph, bool may_round);

}  // namespace graven::compiler
