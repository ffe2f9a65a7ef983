#include "passes/restate.h"

#include "graph/copy.h"
#include "opr/control.h"
#include "opr/control_builders.h"
#include "opr/layout.h"

namespace graven::passes {
namespace {

Var capture_with_layout_steps(opr::Body& body, Var outer) {
  if (!outer.node->is<opr::Transpose>() && !outer.node->is<opr::Cast>()) return body.capture(outer);
  return body.graph()
      .shallow_copy(*outer.node, {capture_with_layout_steps(body, outer.node->inputs[0])})
      .output();
}

Vars restate_within(const Graph& source, Graph& target, const Vars& inputs, const Finish& finish,
                    const Capture& capture) {
  Vars copies(source.var_count());
  const auto copies_of = [&](std::span<const Var> vars) {
    Vars found;
    for (Var var : vars) found.push_back(copies[var.id()]);
    return found;
  };
  for (size_t index = 0; index < inputs.size(); ++index) copies[source.inputs()[index].id()] = inputs[index];
  const Node* const closing = closing_if(source);
  for (const Node* node : source.live_nodes()) {
    if (node != closing && node->type->role != Role::Input) copy_node(*node, target, copies);
  }
  Vars outputs;
  for (const Output& output : source.outputs()) outputs.push_back(output.var);
  if (closing == nullptr) return finish(copies_of(outputs), capture);

  std::span<const Var> unclaimed = std::span(closing->inputs).subspan(1);
  const auto restate_branch = [&](const Graph& branch, opr::Body& body) {
    Vars captured = copies_of(unclaimed.first(branch.inputs().size()));
    unclaimed = unclaimed.subspan(captured.size());
    for (Var& var : captured) var = capture_with_layout_steps(body, var);
    const auto finish_branch = [&](Vars results, const Capture& inner) {
      Vars in_order;
      for (Var output : outputs) in_order.push_back(results[output.index]);
      return finish(in_order, inner);
    };
    return restate_within(branch, body.graph(), captured, finish_branch,
                          [&](Var outermost) { return body.capture(capture(outermost)); });
  };
  const Graph::Scope scope(target, closing->origin);
  return opr::if_then_else(
      copies[closing->inputs[0].id()],
      [&](opr::Body& body) { return restate_branch(*closing->bodies[0], body); },
      [&](opr::Body& body) { return restate_branch(*closing->bodies[1], body); });
}

}  // namespace

const Node* closing_if(const Graph& graph) {
  const Node* const last = graph.outputs().at(0).var.node;
  const auto is_from_last = [&](Var var) { return var.node == last; };
  if (!last->is<opr::If>() || !std::ranges::all_of(graph.outputs(), is_from_last, &Output::var))
    return nullptr;
  const auto depends = [&](const Node* node) {
    const auto is_bound_by_last = [&](Dim symbol) { return graph.binder_of(symbol) == last; };
    return node != last && (std::ranges::any_of(node->inputs, is_from_last) ||
                            std::ranges::any_of(symbols_in(node->dims), is_bound_by_last));
  };
  return std::ranges::any_of(graph.live_nodes(), depends) ? nullptr : last;
}

Vars restate(const Graph& source, Graph& target, const Vars& inputs, const Finish& finish) {
  return restate_within(source, target, inputs, finish, std::identity());
}

}  // namespace graven::passes
