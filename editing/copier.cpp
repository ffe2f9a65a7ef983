#include "editing/copier.h"

#include <algorithm>

namespace graven {

Copier::Copier(const Graph& source, Graph& target)
    : target_(target),
      prefix_(target.origin().names.empty() ? "" : target.origin().names.front() + "."),
      policy_(target.origin().policy),
      copies_(source.var_count()) {}

void Copier::replace(Dim extent, Dim value) {
  replaced_[extent] = value;
  computed_.clear();
}

Dim Copier::operator()(Dim extent) {
  if (const auto found = replaced_.find(extent); found != replaced_.end()) return found->second;
  if (extent.is_constant() || extent.kind() == Dim::Kind::Symbol) return extent;
  if (const auto found = computed_.find(extent); found != computed_.end()) return found->second;
  const Dim result = Dim::apply(extent.kind(), (*this)(extent.left()), (*this)(extent.right()));
  return computed_[extent] = result;
}

Dims Copier::operator()(const Dims& extents) {
  Dims results;
  for (Dim extent : extents) results.push_back((*this)(extent));
  return results;
}

void Copier::renew(Dim symbol) {
  replace(symbol, target_.new_symbol(symbol.name().substr(0, symbol.name().find('#'))));
}

Origin Copier::origin_of(const Node& node) const {
  Origin origin = node.origin;
  if (same_policy(origin.policy, {})) origin.policy = policy_;
  if (prefix_.empty()) return origin;
  std::vector<std::string> names;
  for (const std::string& name : node.origin.names) names.push_back(prefixed(name));
  origin.names = std::move(names);
  return origin;
}

GraphPtr Copier::copy_body(const Graph& body, const Node& owner) const {
  const auto target = std::make_shared<Graph>(target_.depth() + 1);
  Copier inner(body, *target);
  inner.prefix_ = prefix_;
  inner.policy_ = policy_;
  inner.replaced_ = replaced_;
  // The inputs of a loop's body bind symbols of their own.
  Dims declared;
  for (Var input : body.inputs()) std::ranges::copy(input.shape(), std::back_inserter(declared));
  const Dims shared = symbols_in(owner.dims);
  for (Dim symbol : symbols_in(declared)) {
    if (std::ranges::count(shared, symbol) == 0) inner.renew(symbol);
  }
  for (const Node* node : body.live_nodes()) inner.copy(*node);
  for (const Output& output : body.outputs()) target->add_output(output.name, inner[output.var]);
  return target;
}

void Copier::copy(const Node& node) {
  for (Dim symbol : node.new_symbols()) renew(symbol);
  Vars inputs;
  for (Var input : node.inputs) inputs.push_back((*this)[input]);
  std::vector<GraphPtr> bodies;
  for (const GraphPtr& body : node.bodies) bodies.push_back(copy_body(*body, node));
  const Node& copy = target_.add({node.type, node.param, std::move(inputs), (*this)(node.dims), node.value,
                                  origin_of(node), std::move(bodies)});
  for (Var result : copy.outputs()) {
    if (!(*this)[node.output(result.index)]) define(node.output(result.index), result);
  }
}

NamedVars Copier::copies_of(const NamedVars& tensors) const {
  NamedVars copies;
  for (const auto& [name, var] : tensors) {
    if (const Var copy = (*this)[var]) copies[name] = copy;
  }
  return copies;
}

}  // namespace graven
