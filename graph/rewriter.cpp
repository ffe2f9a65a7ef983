#include "graph/rewriter.h"

#include <algorithm>
#include <numeric>

#include "graph/rewrite_listener.h"

namespace graven {
namespace {

// Beyond this many, names add nothing to a profile and would make long fusions quadratic.
constexpr size_t kMaxNames = 32;

thread_local RewriteListener* listener = nullptr;

void append_names(std::vector<std::string>& names, const SharedList<std::string>& more) {
  for (const std::string& name : more) {
    if (names.size() < kMaxNames && std::ranges::find(names, name) == names.end()) names.push_back(name);
  }
}

// A rewrite may know more about a symbolic extent than the original did, but must not contradict it.
bool can_replace(const TensorType& before, const TensorType& after) {
  return &before == &after ||
         (before.dtype == after.dtype && std::ranges::equal(before.shape, after.shape, may_equal));
}

Replacement with_new_bodies(const Node& node, const Vars& inputs, FunctionRef<GraphPtr(const Graph&)> renew) {
  if (node.bodies.empty()) return {};
  std::vector<GraphPtr> bodies;
  for (const GraphPtr& body : node.bodies)
    bodies.push_back(with_context([&] { return describe(node); }, [&] { return renew(*body); }));
  NodeSpec spec = static_cast<const NodeSpec&>(node);
  spec.inputs = inputs;
  spec.bodies = std::move(bodies);
  return inputs[0].graph().add(std::move(spec)).outputs();
}

}  // namespace

RewriteListener::RewriteListener() : outer_(std::exchange(listener, this)) {}

RewriteListener::~RewriteListener() {
  listener = outer_;
}

Rewriter::Rewriter(const Graph& source)
    : live_(source.live_nodes()),
      target_(std::make_shared<Graph>(source.depth())),
      mapped_(source.var_count()),
      use_counts_(source.var_count()),
      first_readers_(source.var_count() + 1) {
  target_->inherited_elements_ = source.original_elements();
  std::vector<std::pair<size_t, const Node*>> uses;
  for (const Node* node : live_) {
    for (Var input : node->inputs) {
      ++use_counts_[input.id()];
      uses.emplace_back(input.id(), node);
    }
  }
  std::partial_sum(use_counts_.begin(), use_counts_.end(), first_readers_.begin() + 1);
  readers_.resize(uses.size());
  std::vector<size_t> next = first_readers_;
  for (const auto& [id, reader] : uses) readers_[next[id]++] = reader;
  for (const Output& output : source.outputs()) ++use_counts_[output.var.id()];
}

Var Rewriter::fuse(NodeSpec spec) {
  std::vector<std::string> names = spec.origin.names.items();
  append_names(names, target_->origin().names);
  spec.origin.names = std::move(names);
  return target_->add(std::move(spec)).output();
}

Origin Rewriter::origin_with(std::span<const Node* const> absorbed) const {
  std::vector<std::string> names;
  for (const Node* node : absorbed) append_names(names, node->origin.names);
  append_names(names, target_->origin().names);
  return {std::move(names), target_->origin().policy};
}

void Rewriter::visit(const Node& node, Rule rule) {
  Vars inputs = node.inputs;
  for (Var& input : inputs) input = (*this)[input];
  const Graph::Scope scope(*target_, node.origin);
  Vars outputs = rule(*this, node, inputs).vars;
  if (outputs.empty()) outputs = target_->shallow_copy(node, std::move(inputs)).outputs();

  if (outputs.size() != node.output_types.size()) {
    fail("a rewrite gave {} {} outputs instead of {}", describe(node), outputs.size(),
         node.output_types.size());
  }
  for (size_t index = 0; index < outputs.size(); ++index) {
    const TensorType& before = node.output_types[index];
    if (!can_replace(before, outputs[index].type())) {
      fail("a rewrite changed {} from {} to {}", describe(node), before, outputs[index].type());
    }
    mapped_[node.output(index).id()] = outputs[index];
  }
}

GraphPtr rewrite(const Graph& source, Rule rule) {
  Rewriter rewriter(source);
  for (const Node* node : rewriter.live_) rewriter.visit(*node, rule);
  for (const Output& output : source.outputs())
    rewriter.graph().add_output(output.name, rewriter[output.var]);
  for (const Output& output : rewriter.further_outputs_) rewriter.graph().add_output(output.name, output.var);
  if (listener != nullptr) listener->rewritten(source, rewriter.target_, rewriter.mapped_);
  return rewriter.target_;
}

GraphPtr rewrite_with_bodies(const Graph& source, Rule rule) {
  return rewrite(source, [&](Rewriter& rewriter, const Node& node, const Vars& inputs) {
    const Replacement replacement = rule(rewriter, node, inputs);
    if (!replacement.vars.empty()) return replacement;
    return with_new_bodies(node, inputs, [&](const Graph& body) { return rewrite_with_bodies(body, rule); });
  });
}

GraphPtr in_all_bodies(const Graph& source, FunctionRef<GraphPtr(const Graph&)> pass) {
  if (std::ranges::all_of(source.nodes(), &Bodies::empty, &Node::bodies)) return pass(source);
  return pass(*rewrite(source, [&](Rewriter&, const Node& node, const Vars& inputs) {
    return with_new_bodies(node, inputs, [&](const Graph& body) { return in_all_bodies(body, pass); });
  }));
}

}  // namespace graven
