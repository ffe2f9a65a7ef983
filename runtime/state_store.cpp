#include "runtime/state_store.h"

#include "graph/rewriter.h"

namespace graven::runtime {

StateStore::StateStore(const Module& module, dnn::Stream& stream) {
  constexpr int64_t kStateAlignment = 256;
  const std::vector<Module::State>& states = module.states();
  if (states.empty()) return;
  for (const Module::State& state : states)
    offsets_.push_back(offsets_.back() + round_up(state.initial.desc().bytes(), kStateAlignment));
  module.weights().make_room(2 * offsets_.back());
  memory_ = module.device().allocate_within_budget(2 * offsets_.back(), "the states");
  stream.enter([&] {
    for (size_t index = 0; index < states.size(); ++index)
      stream.copy(current(index), states[index].initial.data(), states[index].initial.desc().bytes());
    stream.synchronize();
  });
}

std::vector<dnn::Range> StateStore::stretches_of(std::vector<size_t> states) const {
  std::ranges::sort(states);
  std::vector<dnn::Range> stretches;
  for (size_t state : states) {
    if (stretches.empty() || stretches.back().end != offsets_[state])
      stretches.push_back({offsets_[state], 0});
    stretches.back().end = offsets_[state + 1];
  }
  return stretches;
}

void StateStore::commit(const std::vector<dnn::Range>& stretches, dnn::Stream& stream) const {
  for (const dnn::Range& stretch : stretches)
    stream.copy(memory_.get() + stretch.begin, memory_.get() + offsets_.back() + stretch.begin,
                stretch.size());
}

GraphPtr with_states(const Graph& graph, const Tensors& values) {
  size_t next = 0;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node, const Vars&) -> Replacement {
    if (node.type->role != Role::State) return {};
    NodeSpec spec = static_cast<const NodeSpec&>(node);
    spec.value = values.at(next++);
    return rewriter.graph().add(std::move(spec)).output();
  });
}

}  // namespace graven::runtime
