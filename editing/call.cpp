#include <algorithm>

#include "editing/copier.h"
#include "opr/layout.h"
#include "opr/shape_check.h"

namespace graven {
namespace {

void require_all_inputs(const Graph& graph, const NamedVars& given) {
  const auto name_of = [](Var input) { return std::string(input.node->name()); };
  const auto is_given = [&](Var input) { return given.contains(name_of(input)); };
  if (given.size() == graph.inputs().size() && std::ranges::all_of(graph.inputs(), is_given)) return;
  fail("the graph takes the inputs [{}], not [{}]", join(graph.inputs(), ", ", name_of),
       join(given, ", ", &NamedVars::value_type::first));
}

void require_fit(Var input, const TensorType& expected, Var given) {
  require(given.dtype() == expected.dtype && std::ranges::equal(given.shape(), expected.shape, may_equal),
          "input '{}' is given {}, but the graph takes {}", input.node->name(), given.type(), expected);
}

// A symbol stands for the first extent that it meets, or for a later one that is constant.
void bind_symbols(Copier& copier, Var input, Var given) {
  require_fit(input, input.type(), given);
  for (size_t axis = 0; axis < input.rank(); ++axis) {
    const Dim declared = input.shape()[axis];
    if (declared.kind() != Dim::Kind::Symbol) continue;
    const Dim extent = given.shape()[axis];
    if (!copier.replaces(declared) || (extent.is_constant() && !copier(declared).is_constant()))
      copier.replace(declared, extent);
  }
}

// What cannot be settled now is checked by each run.
Var as_declared(Copier& copier, Var input, Var given) {
  const Dims declared = copier(input.shape());
  require_fit(input, {input.dtype(), declared}, given);
  for (size_t axis = 0; axis < declared.size(); ++axis) {
    opr::require_equal(given.graph(), given.shape()[axis], declared[axis],
                       fmt::format("a graph is called with {} for its input '{}', which must be {}",
                                   given.shape(), input.node->name(), declared));
  }
  return opr::reshape(given, declared);
}

NamedVars states_of(const Graph& graph) {
  NamedVars states;
  for (const Node& node : graph.nodes()) {
    if (node.type->role == Role::State) states[std::string(node.name())] = node.output();
  }
  return states;
}

}  // namespace

NamedVars call(const Network& network, Graph& target, const NamedVars& inputs) {
  const Graph& graph = *network.graph;
  require(&graph != &target, "a graph cannot call itself");
  require(!graph.outputs().empty(), "the graph has no outputs");
  require_all_inputs(graph, inputs);
  for (const auto& [name, given] : inputs)
    require(&given.graph() == &target, "input '{}' belongs to another graph", name);

  Copier copier(graph, target);
  const auto given = [&](Var input) { return inputs.at(std::string(input.node->name())); };
  for (Var input : graph.inputs()) bind_symbols(copier, input, given(input));
  for (Var input : graph.inputs()) copier.define(input, as_declared(copier, input, given(input)));

  // The extents that only states have, such as the length of a cache, go with the names of those states.
  for (const auto& [name, state] : states_of(graph)) {
    for (Dim symbol : symbols_in(state.shape())) {
      if (!copier.replaces(symbol)) copier.replace(symbol, Dim::symbol(copier.prefixed(symbol.name())));
    }
  }

  const NamedVars states = states_of(target);
  for (const Node* node : graph.live_nodes()) {
    if (node->type->role == Role::Input) continue;
    const auto earlier =
        node->type->role == Role::State ? states.find(copier.prefixed(node->name())) : states.end();
    if (earlier == states.end()) {
      copier.copy(*node);
      continue;
    }
    require(earlier->second.node->value == node->value,
            "there is another state named '{}' already; call the graph in a scope with a name",
            earlier->first);
    copier.define(node->output(), earlier->second);
  }
  NamedVars results = copier.copies_of(network.tensors);
  for (const Output& output : graph.outputs()) results[output.name] = copier[output.var];
  return results;
}

}  // namespace graven
