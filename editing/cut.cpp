#include <algorithm>

#include "editing/copier.h"
#include "opr/source.h"

namespace graven {
namespace {

bool is_symbol(Dim extent) {
  return extent.kind() == Dim::Kind::Symbol;
}

// Each run tells their shapes, and with those the values of symbols.
bool is_source(const Node& node) {
  return node.type->role == Role::Input || node.type->role == Role::State;
}

class Cutter {
 public:
  explicit Cutter(const Graph& source)
      : source_(source),
        copier_(source, *target_),
        is_given_(source.var_count()),
        is_needed_(source.nodes().size()) {}

  // An extent that the source computed becomes a symbol of the new input.
  void add_input(const std::string& name, Var var) {
    Dims shape;
    for (Dim extent : var.shape()) {
      const Dim known = copier_(extent);
      if (!known.is_constant() && !is_plain_symbol(known))
        stand_for(extent, Dim::symbol(fmt::format("{}[{}]", name, shape.size())));
      shape.push_back(copier_(extent));
    }
    provided_.insert(shape.begin(), shape.end());
    copier_.define(var, opr::input(*target_, name, var.dtype(), shape));
    is_given_[var.id()] = true;
  }

  Network finish(const Network& network, const std::vector<Output>& outputs) {
    for (const Output& output : outputs) need(output.var);
    need_sources();
    need_checks();
    for (const Node& node : source_.nodes()) {
      if (is_needed_[node.id]) copier_.copy(node);
    }
    for (const Output& output : outputs) target_->add_output(output.name, copier_[output.var]);
    return {target_, copier_.copies_of(network.tensors), network.metadata};
  }

 private:
  bool is_plain_symbol(Dim extent) const { return is_symbol(extent) && source_.binder_of(extent) == nullptr; }

  // Later extents have multiplied a sum such as `height / 2 + 1` out, so only its variable term is found in
  // them.
  void stand_for(Dim extent, Dim symbol) {
    copier_.replace(extent, symbol);
    if (extent.kind() != Dim::Kind::Add) return;
    if (extent.left().is_constant()) copier_.replace(extent.right(), symbol - extent.left());
    if (extent.right().is_constant()) copier_.replace(extent.left(), symbol - extent.right());
  }

  void need(const Node& node) {
    if (is_needed_[node.id]) return;
    is_needed_[node.id] = true;
    pending_.push_back(&node);
    if (is_source(node)) provided_.insert(node.output().shape().begin(), node.output().shape().end());
  }

  void need(Var var) {
    if (!is_given_[var.id()]) need(*var.node);
  }

  Dims symbols_of(const Node& node) { return symbols_in(copier_(node.dims)); }

  const Node& source_of(Dim symbol) const {
    const auto has_it = [&](const Node& node) {
      return is_source(node) && std::ranges::count(node.output().shape(), symbol) > 0;
    };
    const auto found = std::ranges::find_if(source_.nodes(), has_it);
    require(found != source_.nodes().end(), "no input has the extent '{}'", symbol);
    return *found;
  }

  void need_sources() {
    std::unordered_map<const Node*, const Node*> updates;
    for (const Node& node : source_.nodes()) {
      if (node.type->role == Role::Update) updates[node.inputs[1].node] = &node;
    }
    Dims of_inputs;
    while (!pending_.empty() || !of_inputs.empty()) {
      // An input is kept for its extents alone only if no other turns out to have them.
      if (pending_.empty()) {
        if (!provided_.contains(of_inputs.back())) need(source_of(of_inputs.back()));
        of_inputs.pop_back();
        continue;
      }
      const Node& node = *pending_.back();
      pending_.pop_back();
      for (Var input : node.inputs) need(input);
      if (updates.contains(&node)) need(*updates[&node]);
      for (Dim symbol : symbols_of(node)) {
        const Node* binder = source_.binder_of(symbol);
        binder != nullptr ? need(*binder) : of_inputs.push_back(symbol);
      }
    }
  }

  // A check stays if it costs nothing more, or if it stands among the kept nodes and needs no further input.
  void need_checks() {
    const auto end =
        static_cast<size_t>(is_needed_.rend() - std::find(is_needed_.rbegin(), is_needed_.rend(), true));
    std::vector<bool> is_computable = is_needed_;
    std::vector<const Node*> checks;
    for (const Node& node : source_.nodes()) {
      const Role role = node.type->role;
      if (is_needed_[node.id] || is_source(node) || role == Role::Update) continue;
      const std::vector<bool>& is_there = node.id < end ? is_computable : is_needed_;
      const auto has_input = [&](Var input) { return is_given_[input.id()] || is_there[input.node->id]; };
      const auto has_symbol = [&](Dim symbol) {
        const Node* binder = source_.binder_of(symbol);
        return binder == nullptr ? provided_.contains(symbol) : binder == &node || is_there[binder->id];
      };
      is_computable[node.id] =
          std::ranges::all_of(node.inputs, has_input) && std::ranges::all_of(symbols_of(node), has_symbol);
      if (role == Role::Check && is_computable[node.id]) checks.push_back(&node);
    }
    for (const Node* check : checks) need(*check);
    need_sources();
  }

  const Graph& source_;
  std::shared_ptr<Graph> target_ = std::make_shared<Graph>();
  Copier copier_;
  std::vector<bool> is_given_;   // By variable.
  std::vector<bool> is_needed_;  // By node.
  std::vector<const Node*> pending_;
  std::unordered_set<Dim, DimHash> provided_;  // The extents of the inputs and states so far.
};

}  // namespace

Network cut(const Network& network, const std::vector<std::string>& outputs,
            const std::vector<std::string>& inputs) {
  const auto found = [&](const std::vector<std::string>& names) {
    std::vector<Output> tensors;
    for (const std::string& name : names) tensors.push_back({name, network.tensor(name)});
    return tensors;
  };
  return cut_at(network, found(outputs), found(inputs));
}

Network cut_at(const Network& network, const std::vector<Output>& outputs,
               const std::vector<Output>& inputs) {
  require(!outputs.empty(), "a cut needs an output");
  for (const std::vector<Output>* tensors : {&outputs, &inputs}) {
    for (const auto& [name, var] : *tensors)
      require(&var.graph() == network.graph.get(), "'{}' belongs to another graph", name);
  }
  Cutter cutter(*network.graph);
  for (const auto& [name, var] : inputs) cutter.add_input(name, var);
  return cutter.finish(network, outputs);
}

}  // namespace graven
