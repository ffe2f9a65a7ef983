#include "opr/state.h"

#include "opr/checks.h"

namespace graven::opr {

TensorTypes State::infer(const Param&, const Operands& in) {
  require(static_cast<bool>(in.value), "it has no value");
  return {to_type(in.value.desc())};
}

TensorTypes Update::infer(const Param&, const Operands& in) {
  require_same_dtype(in);
  require_shape(in[0], in[1].shape, "the new value");
  return {in[1]};
}

Var state(Graph& graph, std::string name, Tensor initial) {
  const Graph::Scope scope(graph, {.names = {std::move(name)}});
  return graph.add<State>({}, {}, {}, std::move(initial)).output();
}

Var update(Var state, Var value) {
  return apply<Update>({}, {value, state});
}

}  // namespace graven::opr
