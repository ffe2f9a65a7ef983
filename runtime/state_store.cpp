#include "runtime/state_store.h"

#include "graph/rewriter.h"

namespace graven::runtime {

StateStore::StateStore(const Model& model, dnn::Stream& stream) {
  constexpr int64_t kStateAlignment = 256;
  const Vars& states = model.schedule().states();
  if (states.empty()) return;
  for (Var state : states) {
    offsets_.push_back(
        std::exchange(bytes_, bytes_ + round_up(state.node->value.desc().bytes(), kStateAlignment)));
  }
  model.weights().make_room(2 * bytes_);
  memory_ = model.device().allocate_within_budget(2 * bytes_, "the states");
  stream.enter([&] {
    for (size_t index = 0; index < states.size(); ++index) {
      const Tensor& initial = states[index].node->value;
      for (void* copy : {current(index), next(index)})
        stream.copy(copy, initial.data(), initial.desc().bytes());
    }
    stream.synchronize();
  });
}

void StateStore::commit(dnn::Stream& stream) const {
  if (bytes_ > 0) stream.copy(memory_.get(), memory_.get() + bytes_, bytes_);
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
