#include "compiler/tensor_tracker.h"

#include "opr/layout.h"

namespace graven::compiler {

TensorTracker::TensorTracker(const Network& network) : generations_{{network.graph, {}}} {
  for (const auto& [name, var] : network.tensors) {
    if (!var.node->foldable && !var.node->inputs.empty()) generations_[0].places.push_back({&name, var, {}});
  }
}

std::span<const TensorTracker::Place> TensorTracker::places_in(const Graph& graph) const {
  for (const Generation& generation : generations_) {
    if (generation.graph.lock().get() == &graph) return generation.places;
  }
  return {};
}

void TensorTracker::rewritten(const Graph& source, const GraphPtr& target, const Vars& replacements) {
  std::vector<Place> places;
  for (Place place : places_in(source)) {
    while (!replacements[place.var.id()] && place.var.node->is<opr::Transpose>()) {
      const Axes& inner = place.var.node->as<opr::Transpose>()->permutation;
      place.permutation = place.permutation.empty() ? inner : permuted(inner, place.permutation);
      place.var = place.var.node->inputs[0];
    }
    place.var = replacements[place.var.id()];
    if (place.var) places.push_back(std::move(place));
  }
  std::erase_if(generations_, [](const Generation& generation) { return generation.graph.expired(); });
  if (!places.empty()) generations_.push_back({target, std::move(places)});
}

serialization::SourceTensors TensorTracker::tensors_of(const GraphPtr& graph) const {
  serialization::SourceTensors tensors{graph, {}};
  for (const Place& place : places_in(*graph))
    tensors.items.push_back({*place.name, place.var, place.permutation});
  return tensors;
}

}  // namespace graven::compiler
