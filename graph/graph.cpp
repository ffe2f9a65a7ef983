#include "graph/graph.h"

#include <algorithm>

#include "base/hash.h"

namespace graven {
namespace {

// Larger constants merge here only if they share storage, so that loading does not read the weights.
constexpr int64_t kComparedBytes = 256;

bool is_small(const Tensor& value) {
  return value.desc().bytes() <= kComparedBytes;
}

bool has_identity(Role role) {
  return role == Role::Input || role == Role::State || role == Role::Update || role == Role::Impure ||
         role == Role::Control;
}

bool is_always_live(Role role) {
  return role == Role::State || role == Role::Update || role == Role::Check;
}

uint32_t hash_of(const NodeSpec& spec) {
  uint64_t hash = hash_combine(checksum(spec.type->name), checksum(spec.param.bytes()));
  for (Var input : spec.inputs) hash = hash_combine(hash, input.id());
  for (Dim dim : spec.dims) hash = hash_combine(hash, dim.hash());
  if (spec.value) {
    hash = hash_combine(hash, is_small(spec.value) ? checksum(spec.value.bytes())
                                                   : reinterpret_cast<uintptr_t>(spec.value.storage().get()));
  }
  return static_cast<uint32_t>(hash);
}

bool computes_the_same(const NodeSpec& a, const NodeSpec& b) {
  return a.type->name == b.type->name && a.param == b.param && a.inputs == b.inputs && a.dims == b.dims &&
         same_policy(a.origin.policy, b.origin.policy) && a.value == b.value;
}

bool is_foldable(const NodeSpec& spec) {
  return !has_identity(spec.type->role) && spec.type->role != Role::BindsSymbol && to_shape(spec.dims) &&
         std::ranges::all_of(spec.inputs, [](Var input) { return input.node->foldable; });
}

// Whether a shape rule would see no difference between them.
bool look_alike(Var a, Var b) {
  return b && (&a.type() == &b.type() || a.type() == b.type()) &&
         a.constant().storage() == b.constant().storage();
}

void require_nesting(size_t depth) {
  require(depth <= kMaxNesting, "control flow is nested more than {} deep", kMaxNesting);
}

TensorTypes infer_checked(const NodeSpec& spec) {
  TensorTypes types = spec.type->infer(spec.param, operands_of(spec));
  for (const TensorType& type : types) require_valid(type);
  return types;
}

}  // namespace

Graph::Graph(size_t depth) : depth_(depth) {
  require_nesting(depth);
}

void Graph::check(const NodeSpec& spec) const {
  if (!spec.type->input_counts.contains(spec.inputs.size())) {
    fail("it takes {} inputs, not {}", to_string(spec.type->input_counts), spec.inputs.size());
  }
  for (Var input : spec.inputs) require(&input.graph() == this, "an input belongs to another graph");
  require(has(spec.origin.policy, Strategy::Heuristic | Strategy::Profile),
          "its execution policy needs Heuristic or Profile");
  require(spec.type->role == Role::Control || spec.bodies.empty(), "it takes no bodies");
  for (const GraphPtr& body : spec.bodies) require_nesting(body->height_ + 1);
  if (spec.type->role == Role::Update) {
    require(spec.inputs[1].node->type->role == Role::State, "only a State can be updated");
  }
  if (spec.type->role == Role::Input) {
    require(!spec.origin.names.empty(), "an input needs a name");
    require(!input_names_.contains(spec.origin.names.front()), "two inputs have this name");
  }
}

const Node& Graph::insert(NodeSpec spec, const SharedList<TensorType>* types) {
  const auto context = [&] { return describe(spec); };
  with_context(context, [&] { check(spec); });

  const Role role = spec.type->role;
  const uint32_t hash = hash_of(spec);
  const auto is_twin = [&](size_t id) { return computes_the_same(nodes_[id], spec); };
  if (const std::optional<size_t> twin = mergeable_.find(hash, is_twin)) return nodes_[*twin];

  require(nodes_.size() < kMaxNodes, "the graph exceeds the limit of {} nodes", kMaxNodes);
  SharedList<TensorType> output_types =
      types != nullptr ? *types : with_context(context, [&] { return infer_checked(spec); });
  for (Dim symbol : std::span(spec.dims).first(spec.type->new_symbols(spec.param, spec.dims.size()))) {
    if (symbol_binders_.contains(symbol)) fail("{}: the symbol '{}' is bound twice", context(), symbol);
  }
  const bool foldable = is_foldable(spec);
  NodeSpec held{spec.type,
                std::move(spec.param),
                Vars(spec.inputs, &memory_),
                std::move(spec.dims),
                std::move(spec.value),
                std::move(spec.origin),
                std::move(spec.bodies)};
  nodes_.push_back({std::move(held), this, nodes_.size(), var_count_, std::move(output_types), foldable});
  const Node& node = nodes_.back();
  var_count_ += node.output_types.size();
  if (!has_identity(role)) mergeable_.insert(hash, node.id);
  if (role == Role::Input) {
    inputs_.push_back(node.output());
    input_names_.emplace(node.name());
  }
  for (Dim symbol : node.new_symbols()) symbol_binders_[symbol] = &node;
  for (const GraphPtr& body : node.bodies) height_ = std::max(height_, body->height_ + 1);
  return node;
}

const Node& Graph::shallow_copy(const Node& node, Vars inputs) {
  const bool keeps_types = std::ranges::equal(node.inputs, inputs, look_alike);
  return insert({node.type, node.param, std::move(inputs), node.dims, node.value, node.origin, node.bodies},
                keeps_types ? &node.output_types : nullptr);
}

void Graph::add_output(std::string name, Var var) {
  require(&var.graph() == this, "output '{}' belongs to another graph", name);
  require(output_names_.insert(name).second, "two outputs are named '{}'", name);
  outputs_.push_back({std::move(name), var});
}

Dim Graph::new_symbol(std::string_view stem) {
  while (true) {
    const Dim symbol = Dim::symbol(fmt::format("{}#{}{}", stem, ++symbol_count_, std::string(depth_, '\'')));
    if (!symbol_binders_.contains(symbol)) return symbol;
  }
}

const Node* Graph::binder_of(Dim symbol) const {
  const auto found = symbol_binders_.find(symbol);
  return found == symbol_binders_.end() ? nullptr : found->second;
}

int64_t Graph::original_elements() const {
  if (inherited_elements_) return *inherited_elements_;
  int64_t count = 0;
  for (const Node& node : nodes_) count += node.value ? node.value.count() : 0;
  return count;
}

std::vector<const Node*> Graph::live_nodes() const {
  std::vector<bool> live(nodes_.size());
  for (Var input : inputs_) live[input.node->id] = true;
  for (const Output& output : outputs_) live[output.var.node->id] = true;
  std::vector<const Node*> result;
  for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
    if (!live[node->id] && !is_always_live(node->type->role)) continue;
    result.push_back(&*node);
    for (Var input : node->inputs) live[input.node->id] = true;
    if (symbol_binders_.empty()) continue;
    // A node that mentions a symbol depends on the node that binds it.
    for (Dim symbol : symbols_in(node->dims)) {
      if (const Node* binder = binder_of(symbol)) live[binder->id] = true;
    }
  }
  std::ranges::reverse(result);
  return result;
}

std::vector<const Node*> live_nodes_with_bodies(const Graph& graph) {
  std::vector<const Node*> nodes;
  for (const Node* node : graph.live_nodes()) {
    nodes.push_back(node);
    for (const GraphPtr& body : node->bodies)
      std::ranges::copy(live_nodes_with_bodies(*body), std::back_inserter(nodes));
  }
  return nodes;
}

}  // namespace graven
