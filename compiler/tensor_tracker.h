#pragma once

#include "editing/network.h"
#include "graph/rewrite_listener.h"
#include "serialization/model_file.h"

namespace graven::compiler {

// Follows the named tensors of a network through the passes that this thread runs while it lives. A tensor is
// lost once nothing computes it, in its own layout or a transposed one.
class TensorTracker final : private RewriteListener {
 public:
  explicit TensorTracker(const Network& network);

  // For a graph that has come of the network by rewrites.
  serialization::SourceTensors tensors_of(const GraphPtr& graph) const;

 private:
  struct Place {
    const std::string* name;
    Var var;
    Axes permutation;
  };
  struct Generation {
    std::weak_ptr<const Graph> graph;
    std::vector<Place> places;
  };

  void rewritten(const Graph& source, const GraphPtr& target, const Vars& replacements) override;
  std::span<const Place> places_in(const Graph& graph) const;

  std::vector<Generation> generations_;
};

}  // namespace graven::compiler
