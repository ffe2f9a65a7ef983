#include "opr/body.h"

#include <algorithm>

#include "opr/source.h"

namespace graven::opr {

Body::Body(Graph& outer) : outer_(outer), graph_(std::make_shared<Graph>(outer.depth() + 1)) {
  origin_.emplace(*graph_, Origin{.policy = outer.origin().policy});
}

Var Body::new_input(const TensorType& type, std::string_view name) {
  return input(*graph_, fmt::format("{}#{}", name, graph_->inputs().size()), type.dtype, type.shape);
}

Var Body::parameter(const TensorType& type) {
  require(captured_.empty(), "the parameters of a body come before what it captures");
  return new_input(type);
}

Var Body::capture(Var outer) {
  if (&outer.graph() == graph_.get()) return outer;
  require(&outer.graph() == &outer_, "a body can capture only from the graph right around it");
  if (inner_.contains(outer.id())) return inner_[outer.id()];
  if (outer.node->foldable || outer.node->is<DimValues>()) return copy(outer);
  captured_.push_back(outer);
  return inner_[outer.id()] = new_input(outer.type(), outer.node->name());
}

// With all that it is computed from.
Var Body::copy(Var outer) {
  for (std::vector<const Node*> pending{outer.node}; !pending.empty();) {
    const Node& node = *pending.back();
    Vars inputs;
    for (Var input : node.inputs) {
      const auto known = inner_.find(input.id());
      known == inner_.end() ? pending.push_back(input.node) : inputs.push_back(known->second);
    }
    if (inputs.size() < node.inputs.size()) continue;
    pending.pop_back();
    for (Var copy : graph_->shallow_copy(node, inputs).outputs()) inner_[node.output(copy.index).id()] = copy;
  }
  return inner_[outer.id()];
}

Var Body::source_of(Var input) const {
  const Vars& inputs = graph_->inputs();
  const auto from_end = inputs.end() - std::ranges::find(inputs, input);
  return from_end > 0 && from_end <= std::ssize(captured_) ? captured_.end()[-from_end] : Var();
}

Dim Body::new_parameter_symbol() {
  return parameter_symbols_.emplace_back(graph_->new_symbol("carried"));
}

bool Body::is_known_outside(Dim extent) const {
  return std::ranges::none_of(symbols_in({&extent, 1}), [&](Dim symbol) {
    return graph_->binder_of(symbol) != nullptr || std::ranges::count(parameter_symbols_, symbol) > 0;
  });
}

Dims Body::outer_symbols() const {
  Dims used;
  for (const Node* node : graph_->live_nodes()) used.insert(used.end(), node->dims.begin(), node->dims.end());
  Dims symbols = symbols_in(used);
  std::erase_if(symbols, [&](Dim symbol) { return !is_known_outside(symbol); });
  return symbols;
}

GraphPtr Body::finish(const Vars& results) {
  for (Var result : results)
    graph_->add_output(fmt::format("#{}", graph_->outputs().size()), capture(result));
  return graph_;
}

}  // namespace graven::opr
