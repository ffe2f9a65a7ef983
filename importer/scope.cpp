#include "importer/scope.h"

#include "importer/divergence.h"
#include "importer/node_order.h"
#include "importer/value_converter.h"
#include "opr/source.h"
#include "opr/state.h"

namespace graven::importer {
namespace {

constexpr std::string_view kStandardOperators[] = {
#include "importer/standard_operators.inc"
};

std::string qualified_type(const OnnxNode& node) {
  return node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
}

std::string place_of(const OnnxNode& node) {
  return fmt::format("node '{}'", node.name);
}

}  // namespace

Scope Scope::inside(const OnnxGraph& graph, Target& target, Gaps& gaps, const std::string& prefix) {
  Scope inner(import_, graph, opset_, target, gaps);
  inner.outer_ = this;
  inner.prefix_ = prefix_ + prefix;
  inner.attributes_ = attributes_;
  inner.assumptions_ = assumptions_;
  return inner;
}

Var Scope::constant(const std::string& name, const Tensor& value) const {
  const Graph::Scope origin(target_.graph(), {.names = {prefix_ + name}});
  return opr::constant(target_.graph(), value);
}

std::optional<bool> Scope::assumption(const Divergence::Key& key) const {
  const auto found = std::ranges::find(assumptions_, key, &Assumption::first);
  return found == assumptions_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Value> Scope::find(const std::string& name) {
  if (name.empty()) return Value();
  if (const auto known = values_.find(name); known != values_.end()) return known->second;
  if (const auto weight = graph_.initializers.find(name); weight != graph_.initializers.end()) {
    const Tensor& value = supported(weight->second);
    const bool is_state = &graph_ == &import_.model.graph && import_.trainable.contains(name);
    return values_[name] = is_state ? opr::state(target_.graph(), import_.trainable.at(name), value)
                                    : constant(name, value);
  }
  require(outer_ != nullptr, "nothing defines the value '{}'", name);
  std::optional<Value> value = outer_->find(name);
  if (!value) return std::nullopt;
  for (Var& part : value->parts) part = target_.capture(part);
  return value;
}

std::map<std::string, Var> Scope::tensors() const {
  std::map<std::string, Var> tensors;
  for (const auto& [name, value] : values_) {
    if (value && value->form == Form{Form::Kind::Tensor} && value->tensor()) tensors[name] = value->tensor();
  }
  return tensors;
}

std::optional<Values> Scope::find_all(const std::vector<std::string>& names) {
  Values values;
  for (const std::string& name : names) {
    if (std::optional<Value> value = find(name)) values.push_back(*std::move(value));
  }
  return values.size() == names.size() ? std::optional(values) : std::nullopt;
}

OnnxNode Scope::resolved(OnnxNode node) const {
  node.name = prefix_ + node.name;
  for (const auto& [name, target] : node.references) {
    if (const auto given = attributes_.find(target); given != attributes_.end())
      node.attributes[name] = given->second;
  }
  return node;
}

// Even without its inputs, the body may have gaps of its own to report.
std::optional<Values> Scope::call(const OnnxNode& node, const OnnxFunction& function,
                                  const std::optional<Values>& inputs) {
  const std::vector<OnnxInput>& parameters = function.body.inputs;
  require(node.inputs.size() <= parameters.size(), "it takes at most {} inputs", parameters.size());
  require(node.subgraphs.empty(), "a graph as the attribute of a function is not supported");
  Scope body(import_, function.body, function.opset, target_, gaps_);
  body.prefix_ = node.name + "/";
  body.attributes_ = node.attributes;
  body.attributes_.insert(function.defaults.begin(), function.defaults.end());
  body.assumptions_ = assumptions_;
  for (size_t index = 0; index < parameters.size(); ++index) {
    body.define_as_failed(parameters[index].name);
    if (inputs) body.define(parameters[index].name, index < inputs->size() ? (*inputs)[index] : Value());
  }
  return body.convert();
}

void Scope::require_operator(const OnnxNode& node) const {
  const std::string op = qualified_type(node);
  if (find_converter(op) != nullptr || find_value_converter(op) != nullptr) return;
  if (import_.model.functions.contains({node.domain, node.op_type, node.overload})) return;
  const bool exists = node.domain == "com.microsoft" || std::ranges::count(kStandardOperators, op) > 0;
  fail("{}", exists ? "the operator is not supported" : "unknown operator");
}

// For a node whose bodies cannot be converted.
void Scope::report_operators_inside(const OnnxNode& node) {
  for (const auto& [attribute, graph] : node.subgraphs) {
    for (const OnnxNode* inner : needed_nodes(*graph)) {
      gaps_.attempt(qualified_type(*inner) + ": ", place_of(*inner), [&] { require_operator(*inner); });
      report_operators_inside(*inner);
    }
  }
}

std::optional<Values> Scope::convert(const OnnxNode& node) {
  require(--import_.conversions_left >= 0, "its control flow is too intricate to import");
  const auto function = import_.model.functions.find({node.domain, node.op_type, node.overload});
  if (function != import_.model.functions.end()) return call(node, function->second, find_all(node.inputs));

  require_operator(node);
  const std::optional<Values> inputs = find_all(node.inputs);
  if (!inputs) {
    report_operators_inside(node);
    return std::nullopt;
  }
  std::ranges::copy(parts_of(*inputs), std::back_inserter(target_.read()));
  const ValueConverter* on_values = find_value_converter(qualified_type(node));
  Vars tensors;
  for (const Value& input : *inputs) {
    const bool is_tensor = !input.is_sequence() && !input.form.is_optional;
    tensors.push_back(on_values != nullptr && !is_tensor ? Var() : input.tensor());
  }
  const Graph::Scope origin(target_.graph(), {.names = {node.name}});
  NodeContext context(node, std::move(tensors), opset_, target_);
  std::optional<Values> outputs;
  if (on_values != nullptr) {
    outputs = on_values->convert({*this, context, *inputs});
  } else {
    const Vars results = find_converter(qualified_type(node))->convert(context);
    outputs.emplace(results.begin(), results.end());
    for (size_t index = 0; index < results.size(); ++index)
      require(results[index] || !context.wants_output(index), "output {} is not supported", index);
  }
  if (outputs) context.require_all_attributes_read();
  return outputs;
}

std::optional<Divergence> Scope::add(const OnnxNode& original) {
  const OnnxNode node = resolved(original);
  const size_t read_before = target_.read().size();
  try {
    gaps_.attempt(qualified_type(node) + ": ", place_of(node), [&] {
      const std::optional<Values> outputs = convert(node);
      for (size_t index = 0; outputs && index < node.outputs.size(); ++index) {
        if (node.outputs[index].empty()) continue;
        require(index < outputs->size(), "output {} is not supported", index);
        define(node.outputs[index], (*outputs)[index]);
      }
    });
  } catch (const Divergence& divergence) {
    target_.read().resize(read_before);
    return divergence;
  }
  for (const std::string& name : node.outputs) define_as_failed(name);
  return std::nullopt;
}

std::optional<Values> Scope::convert(Nodes nodes, const std::vector<OnnxOutput>& outputs) {
  for (size_t next = 0; next < nodes.size();) {
    const std::optional<Divergence> divergence = add(*nodes[next]);
    next = divergence ? settle(*divergence, *this, nodes, next, outputs) : next + 1;
  }
  std::vector<std::string> names;
  for (const OnnxOutput& output : outputs) names.push_back(output.name);
  std::optional<Values> values;
  gaps_.attempt("", "an output", [&] { values = find_all(names); });
  return values;
}

std::optional<Values> Scope::convert() {
  const auto check_opset = [&] {
    const bool is_unused = std::ranges::count(graph_.nodes, "", &OnnxNode::domain) == 0;
    require(is_unused || (opset_ >= kOldestOpset && opset_ <= kNewestOpset), "opset {} is outside {} to {}",
            opset_, kOldestOpset, kNewestOpset);
  };
  if (outer_ == nullptr)
    gaps_.attempt("", &graph_ == &import_.model.graph ? "the model" : "a function", check_opset);
  return convert(needed_nodes(graph_), graph_.outputs);
}

}  // namespace graven::importer
