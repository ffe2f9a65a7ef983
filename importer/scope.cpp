#include "importer/scope.h"

#include "importer/converter.h"
#include "importer/node_order.h"
#include "opr/source.h"
#include "opr/state.h"

namespace graven::importer {
namespace {

std::string qualified_type(const OnnxNode& node) {
  return node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
}

}  // namespace

Scope Scope::nested(const OnnxGraph& graph, int64_t opset) const {
  Scope inner(import_, graph, opset);
  inner.is_nested_ = true;
  return inner;
}

Var Scope::constant(const std::string& name, const Tensor& value) const {
  const Graph::Scope origin(*import_.graph, {.names = {prefix_ + name}});
  return opr::constant(*import_.graph, value);
}

// Nothing if the value depends on a gap, which is reported already.
std::optional<Var> Scope::find(const std::string& name) {
  if (name.empty()) return Var();
  if (const auto known = values_.find(name); known != values_.end()) return known->second;
  if (const auto weight = graph_.initializers.find(name); weight != graph_.initializers.end()) {
    const Tensor& value = supported(weight->second);
    const bool is_state = !is_nested_ && import_.trainable.contains(name);
    return values_[name] = is_state ? opr::state(*import_.graph, name, value) : constant(name, value);
  }
  require(outer_ != nullptr, "nothing defines the value '{}'", name);
  return outer_->find(name);
}

std::optional<Vars> Scope::find_all(const std::vector<std::string>& names) {
  Vars vars;
  for (const std::string& name : names) {
    if (const std::optional<Var> var = find(name)) vars.push_back(*var);
  }
  return vars.size() == names.size() ? std::optional(vars) : std::nullopt;
}

OnnxNode Scope::resolved(OnnxNode node) const {
  node.name = prefix_ + node.name;
  for (const auto& [name, target] : node.references) {
    if (const auto given = attributes_.find(target); given != attributes_.end())
      node.attributes[name] = given->second;
  }
  return node;
}

std::optional<Vars> Scope::take_branch(const OnnxNode& node, const Tensor& condition) {
  require(condition.count() == 1, "its condition is {}, not one value", condition.desc());
  const char* name = condition.to_vector<int64_t>()[0] != 0 ? "then_branch" : "else_branch";
  require(node.subgraphs.contains(name), "attribute '{}' is missing", name);
  Scope branch = nested(*node.subgraphs.at(name), opset_);
  branch.outer_ = this;
  branch.prefix_ = prefix_;
  branch.attributes_ = attributes_;
  return branch.convert();
}

// Even without its inputs, the body may have gaps of its own to report.
std::optional<Vars> Scope::call(const OnnxNode& node, const OnnxFunction& function,
                                const std::optional<Vars>& inputs) {
  const std::vector<OnnxInput>& parameters = function.body.inputs;
  require(node.inputs.size() <= parameters.size(), "it takes at most {} inputs", parameters.size());
  require(node.subgraphs.empty(), "a graph as the attribute of a function is not supported");
  Scope body = nested(function.body, function.opset);
  body.prefix_ = node.name + "/";
  body.attributes_ = node.attributes;
  body.attributes_.insert(function.defaults.begin(), function.defaults.end());
  for (size_t index = 0; index < parameters.size(); ++index) {
    body.define_as_failed(parameters[index].name);
    if (inputs) body.define(parameters[index].name, index < inputs->size() ? (*inputs)[index] : Var());
  }
  return body.convert();
}

std::optional<Vars> Scope::convert(const OnnxNode& node) {
  const auto function = import_.model.functions.find({node.domain, node.op_type, node.overload});
  if (function != import_.model.functions.end()) return call(node, function->second, find_all(node.inputs));

  const std::string op = qualified_type(node);
  const bool is_if = op == "If";
  const Converter* converter = find_converter(op);
  require(converter != nullptr || is_if, "unknown operator");
  std::optional<Vars> inputs = find_all(node.inputs);
  if (!inputs) return std::nullopt;
  import_.read.insert(import_.read.end(), inputs->begin(), inputs->end());
  const Graph::Scope origin(*import_.graph, {.names = {node.name}});
  NodeContext context(node, *std::move(inputs), opset_, *import_.graph, import_.evaluator);
  if (is_if) return take_branch(node, context.constant(0));
  Vars outputs = converter->convert(context);
  context.require_all_attributes_read();
  return outputs;
}

void Scope::add(const OnnxNode& node) {
  import_.gaps.attempt(qualified_type(node) + ": ", fmt::format("node '{}'", node.name), [&] {
    const std::optional<Vars> outputs = convert(node);
    for (size_t index = 0; outputs && index < node.outputs.size(); ++index) {
      if (node.outputs[index].empty()) continue;
      require(index < outputs->size() && (*outputs)[index], "output {} is not supported", index);
      define(node.outputs[index], (*outputs)[index]);
    }
  });
  for (const std::string& name : node.outputs) define_as_failed(name);
}

std::optional<Vars> Scope::convert() {
  import_.gaps.attempt("", is_nested_ ? "a function" : "the model", [&] {
    const bool is_unused = std::ranges::count(graph_.nodes, "", &OnnxNode::domain) == 0;
    require(is_unused || (opset_ >= kOldestOpset && opset_ <= kNewestOpset), "opset {} is outside {} to {}",
            opset_, kOldestOpset, kNewestOpset);
  });
  for (const OnnxNode* node : needed_nodes(graph_)) add(resolved(*node));
  std::optional<Vars> outputs;
  import_.gaps.attempt("", "an output", [&] { outputs = find_all(graph_.outputs); });
  return outputs;
}

}  // namespace graven::importer
