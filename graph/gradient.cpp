#include "graph/gradient.h"

#include <algorithm>

namespace graven {
namespace {

class Backpropagation {
 public:
  Backpropagation(const GradientTable& table, Graph& graph, const Vars& wrt)
      : table_(table),
        graph_(graph),
        nodes_(graph.nodes().size()),
        varies_(graph.var_count()),
        gradients_(graph.var_count()) {
    for (Var var : wrt) varies_[own(var).id()] = is_float(var.dtype());
    for (const Node& node : graph.nodes()) {
      if (!has_varying_input(node)) continue;
      for (Var output : node.outputs()) varies_[output.id()] = is_float(output.dtype());
    }
  }

  void accumulate(Var var, Var gradient) {
    if (!gradient || !varies_[own(var).id()]) return;
    require(gradient.dtype() == var.dtype() && std::ranges::equal(gradient.shape(), var.shape(), may_equal),
            "the gradient of {} is {}", var.type(), gradient.type());
    Var& total = gradients_[var.id()];
    total = total ? table_.add(total, gradient) : gradient;
  }

  void run(const Vars& leaves) {
    for (size_t id = nodes_; id-- > 0;) {
      const Node& node = graph_.nodes()[id];
      if (!has_varying_input(node)) continue;
      Vars dy;
      for (Var output : node.outputs())
        dy.push_back(std::ranges::find(leaves, output) == leaves.end() ? gradients_[output.id()] : Var());
      if (dy == Vars(dy.size())) continue;
      with_context([&] { return fmt::format("cannot differentiate {}", describe(node)); },
                   [&] { step(node, dy); });
    }
  }

  Var& gradient_of(Var var) { return gradients_[var.id()]; }

 private:
  Var own(Var var) const {
    require(&var.graph() == &graph_, "a variable belongs to another graph");
    return var;
  }

  bool has_varying_input(const Node& node) const {
    return std::ranges::any_of(node.inputs, [&](Var input) { return varies_[input.id()]; });
  }

  void step(const Node& node, Vars dy) {
    const GradientRule* rule = table_.find(node.type->name);
    require(rule != nullptr, "it has no gradient rule");
    const Graph::Scope scope(graph_, node.origin);
    for (size_t index = 0; index < dy.size(); ++index) {
      require(index < rule->outputs || !dy[index], "its output {} has no gradient", index);
      if (index < rule->outputs && !dy[index]) dy[index] = table_.zeros_like(node.output(index));
    }
    const Vars dx = rule->apply(node, dy);
    for (size_t index = 0; index < std::min(dx.size(), node.inputs.size()); ++index)
      accumulate(node.inputs[index], dx[index]);
  }

  const GradientTable& table_;
  Graph& graph_;
  size_t nodes_;  // Those that were there at the start.
  std::vector<bool> varies_;
  Vars gradients_;
};

}  // namespace

const GradientRule* GradientTable::find(std::string_view op) const {
  const auto rule = std::ranges::find(rules, op, &GradientRule::op);
  return rule == rules.end() ? nullptr : &*rule;
}

Vars backpropagate(const GradientTable& table, const Vars& outputs, const Vars& dy, const Vars& wrt,
                   Derivative kind) {
  require(!outputs.empty() && outputs.size() == dy.size(), "each output needs a gradient");
  Backpropagation pass(table, outputs[0].graph(), wrt);
  for (size_t index = 0; index < outputs.size(); ++index) pass.accumulate(outputs[index], dy[index]);
  const bool is_partial = kind == Derivative::Partial;
  pass.run(is_partial ? wrt : Vars());
  Vars gradients;
  for (Var var : wrt)
    gradients.push_back(is_partial ? std::exchange(pass.gradient_of(var), {}) : pass.gradient_of(var));
  return gradients;
}

}  // namespace graven
