#include "runtime/module.h"

namespace graven::runtime {

Module::Module(dnn::DevicePtr device, const std::vector<GraphPtr>& entry_points)
    : device_(std::move(device)), weights_(*device_) {
  for (const GraphPtr& graph : entry_points) {
    for (const auto& [key, initial] : states_of(*graph)) {
      const auto [place, is_new] = places_.try_emplace(key, states_.size());
      if (is_new) states_.push_back({key.first, initial});
      const TensorDesc& known = states_[place->second].initial.desc();
      require(known == initial.desc(), "the state '{}' is {} in one entry point and {} in another", key.first,
              known, initial.desc());
    }
  }
}

std::vector<std::pair<Module::StateKey, Tensor>> Module::states_of(const Graph& graph) {
  std::vector<std::pair<StateKey, Tensor>> states;
  std::map<std::string_view, int> counts;
  for (const Node& node : graph.nodes()) {
    if (node.type->role == Role::State)
      states.emplace_back(StateKey(node.name(), counts[node.name()]++), node.value);
  }
  return states;
}

std::vector<size_t> Module::places_of_states(const Graph& graph) const {
  std::vector<size_t> places;
  for (const auto& [key, initial] : states_of(graph)) places.push_back(places_.at(key));
  return places;
}

}  // namespace graven::runtime
