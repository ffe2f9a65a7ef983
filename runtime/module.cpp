#include "runtime/module.h"

#include "opr/state.h"

namespace graven::runtime {
namespace {

Module::State describe_state(const Node& node) {
  Module::State state{
      std::string(node.name()), node.output().type(), {}, node.is<opr::CarriedState>(), node.value};
  if (const auto* form = node.as<opr::CarriedState>()) state.form = *form;
  Dims& shape = state.type.shape;
  if (state.form.axis > 0) std::rotate(shape.begin(), shape.begin() + 1, shape.begin() + state.form.axis + 1);
  return state;
}

}  // namespace

Module::Module(dnn::DevicePtr device, const std::vector<GraphPtr>& entry_points)
    : device_(std::move(device)), weights_(*device_) {
  for (const GraphPtr& graph : entry_points) {
    for (const auto& [key, node] : states_of(*graph)) {
      const State state = describe_state(*node);
      const auto [place, is_new] = places_.try_emplace(key, states_.size());
      if (is_new) states_.push_back(state);
      const State& known = states_[place->second];
      require(known.type.dtype == state.type.dtype &&
                  std::ranges::equal(known.type.shape, state.type.shape, may_equal),
              "the state '{}' is {} in one entry point and {} in another", state.name, known.type,
              state.type);
      require(known.form.kind == state.form.kind && known.form.axis == state.form.axis,
              "the entry points keep the state '{}' in different ways; compile them together", state.name);
    }
  }
}

std::vector<std::pair<Module::StateKey, const Node*>> Module::states_of(const Graph& graph) {
  std::vector<std::pair<StateKey, const Node*>> states;
  std::map<std::string_view, int> counts;
  for (const Node& node : graph.nodes()) {
    if (node.type->role == Role::State)
      states.emplace_back(StateKey(node.name(), counts[node.name()]++), &node);
  }
  return states;
}

size_t Module::state_index(std::string_view name) const {
  const auto found = places_.find({std::string(name), 0});
  require(found != places_.end(), "the model has no state named '{}'", name);
  require(!places_.contains({std::string(name), 1}), "the model has several states named '{}'", name);
  return found->second;
}

std::vector<size_t> Module::places_of_states(const Graph& graph) const {
  std::vector<size_t> places;
  for (const auto& [key, node] : states_of(graph)) places.push_back(places_.at(key));
  return places;
}

}  // namespace graven::runtime
