#include "runtime/planning/stage_graph.h"
#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include "base/hash.h"

namespace graven::runtime {
namespace {

constexpr size_t kVariable = SIZE_MAX, kAnyWeight = SIZE_MAX - 1;

// Equal for nodes of one class, or for twins.
struct ClassKey {
  const Node* node;
  bool has_rectified_input;
  // Per input: the id of the constant that it shows, or kVariable, or for twins kAnyWeight.
  std::vector<size_t> constants;

  bool operator==(const ClassKey& other) const {
    const Node& a = *node;
    const Node& b = *other.node;
    return a.type == b.type && a.type->role != Role::Impure && a.param == b.param && a.dims == b.dims &&
           same_policy(a.origin.policy, b.origin.policy) &&
           has_rectified_input == other.has_rectified_input && constants == other.constants &&
           std::ranges::equal(a.inputs, b.inputs, {}, &Var::type, &Var::type);
  }
};

struct ClassHash {
  size_t operator()(const ClassKey& key) const {
    const Node& node = *key.node;
    uint64_t hash = hash_combine(checksum(node.type->name), checksum(node.param.bytes()));
    if (node.type->role == Role::Impure) hash = hash_combine(hash, node.id);
    for (Dim dim : node.dims) hash = hash_combine(hash, dim.hash());
    for (Var input : node.inputs) {
      for (Dim dim : input.shape()) hash = hash_combine(hash, dim.hash());
    }
    for (size_t constant : key.constants) hash = hash_combine(hash, constant);
    return hash;
  }
};

// Shape rules read no constants but a few integers, such as a target size.
bool may_decide_shapes(const Tensor& constant) {
  constexpr int64_t kMostElements = 64;
  return is_integer(constant.dtype()) && constant.count() <= kMostElements;
}

Dims symbols_of(const Node& node) {
  Dims extents = node.dims;
  for (Var input : node.inputs) extents.insert(extents.end(), input.shape().begin(), input.shape().end());
  for (const TensorType& type : node.output_types)
    extents.insert(extents.end(), type.shape.begin(), type.shape.end());
  return symbols_in(extents);
}

class Builder {
 public:
  Builder(StageGraph& graph, const Schedule& schedule, const dnn::FusionRules& rules)
      : graph_(graph), schedule_(schedule), rules_(rules) {}

  void add(const Node& node) {
    if (node.type->role == Role::BindsSymbol) keep_resident(node.inputs[0]);
    if (computes(node)) return add_vertex(node);
    if (node.bodies.empty() && !symbols_of(node).empty()) class_of(node);
  }

  // An If or a While runs before its own stage is planned.
  void add_inputs_of_next(const Node& opener) {
    if (opener.bodies.empty()) return;
    for (Var input : opener.inputs) keep_resident(input);
  }

  void add_results(const Schedule::Stage& stage) {
    const auto in_stage = [&](Var var) {
      return var.node->id >= stage.front()->id && var.node->id <= stage.back()->id;
    };
    for (size_t index = 0; index < schedule_.results().size(); ++index) {
      const Var var = schedule_.results()[index].var;
      const Var storage = schedule_.storage(var);
      if (in_stage(var)) {
        graph_.results.push_back({index, var});
        keep_resident(var);
      } else if (in_stage(storage) && schedule_.output_holding(storage.id()) == index) {
        graph_.results.push_back({index, storage});
      }
    }
  }

  size_t symbol_set_of(const Node& node) {
    const Dims& all = schedule_.symbols();
    std::vector<size_t> places;
    for (Dim symbol : symbols_of(node)) places.push_back(std::ranges::find(all, symbol) - all.begin());
    if (places.empty()) return 0;
    std::ranges::sort(places);
    const auto [known, is_new] = symbol_sets_.try_emplace(places, graph_.symbol_sets.size());
    if (is_new) graph_.symbol_sets.push_back(std::move(places));
    return known->second;
  }

 private:
  bool is_rectified(Var var) const { return rectified_.contains(schedule_.storage(var).id()); }

  size_t class_of(const Node& node) {
    ClassKey key{&node, !node.inputs.empty() && is_rectified(node.inputs[0])};
    for (Var input : node.inputs) {
      const Var storage = schedule_.storage(input);
      key.constants.push_back(storage.constant() ? storage.id() : kVariable);
    }
    const auto [known, is_new] = classes_.try_emplace(key, graph_.classes.size());
    if (!is_new) return known->second;

    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const Tensor& constant = schedule_.storage(node.inputs[input]).constant();
      if (constant && !may_decide_shapes(constant)) key.constants[input] = kAnyWeight;
    }
    const size_t twin = twins_.try_emplace(std::move(key), known->second).first->second;
    graph_.classes.push_back({&node, known->first.has_rectified_input, twin, symbol_set_of(node)});
    return known->second;
  }

  void add_vertex(const Node& node) {
    const size_t vertex = graph_.vertices.size();
    const size_t node_class = class_of(node);
    Wiring wiring{.nodes = {&node}, .has_variable_size = graph_.classes[node_class].symbol_set != 0};
    for (size_t input = 0; input < node.inputs.size(); ++input)
      wiring.inputs.push_back(read(node.inputs[input], vertex, input));
    for (Var output : node.outputs()) {
      wiring.outputs.push_back(output.id());
      if (schedule_.output_holding(output.id())) keep_outside(output.id());
    }
    vertex_of_[&node] = vertex;
    graph_.vertices.push_back({node_class, std::move(wiring)});
    for (const dnn::FusionRule& rule : rules_) {
      if (rule.op == node.type->name) graph_.vertices.back().rules.push_back(&rule);
    }
    const auto outlives_stage = [&](Var output) { return schedule_.outlives_stage(output.id()); };
    graph_.dag.push_back({.is_read_later = std::ranges::any_of(node.outputs(), outlives_stage)});

    const bool moves_rectified =
        node.type->traits.only_moves &&
        std::ranges::all_of(node.inputs, [&](Var input) { return is_rectified(input); });
    if (moves_rectified || node.type->rectifies(node.param)) rectified_.insert(node.output().id());
  }

  // Gives the storage's id.
  size_t read(Var var, size_t vertex, size_t input) {
    const Var storage = schedule_.storage(var);
    if (storage.constant()) return Wiring::kNoStorage;
    const auto source = vertex_of_.find(storage.node);
    if (source == vertex_of_.end()) {
      keep_outside(storage.id());
    } else if (storage.index == 0) {
      graph_.dag[source->second].readers.push_back({vertex, input, var != storage});
    } else {
      graph_.dag[source->second].is_read_later = true;  // No fused step passes a further output on.
    }
    return storage.id();
  }

  void keep_outside(size_t storage) {
    if (outside_.insert(storage).second) graph_.outside_arena.push_back(storage);
  }

  void keep_resident(Var var) {
    const Var storage = schedule_.storage(var);
    if (storage.constant()) graph_.residents.push_back(storage);
  }

  StageGraph& graph_;
  const Schedule& schedule_;
  const dnn::FusionRules& rules_;
  std::unordered_map<ClassKey, size_t, ClassHash> classes_, twins_;
  std::map<std::vector<size_t>, size_t> symbol_sets_;
  std::unordered_map<const Node*, size_t> vertex_of_;
  std::unordered_set<size_t> rectified_, outside_;  // Storages.
};

}  // namespace

StageGraph::StageGraph(const Schedule& schedule, size_t stage, const dnn::FusionRules& rules) {
  Builder builder(*this, schedule, rules);
  for (const Node* node : schedule.stages()[stage]) builder.add(*node);
  builder.add_results(schedule.stages()[stage]);
  if (stage + 1 < schedule.stages().size()) builder.add_inputs_of_next(*schedule.stages()[stage + 1].front());
  for (const Result& result : results) builder.symbol_set_of(*result.var.node);
  std::set<size_t> used;
  for (const std::vector<size_t>& symbols : symbol_sets) used.insert(symbols.begin(), symbols.end());
  used_symbols.assign(used.begin(), used.end());
}

Wiring StageGraph::wiring_of(const dnn::Match& match, const dnn::Fusion& fusion) const {
  Wiring whole;
  for (size_t vertex : match.nodes) {
    const Wiring& part = vertices[vertex].wiring;
    whole.nodes.push_back(part.nodes[0]);
    for (size_t storage : part.inputs)
      whole.inputs.push_back(fusion.sources[whole.inputs.size()] ? Wiring::kNoStorage : storage);
    whole.has_variable_size |= part.has_variable_size;
  }
  for (size_t part : match.kept) whole.outputs.push_back(vertices[match.nodes[part]].wiring.outputs[0]);
  const std::vector<size_t>& last = vertices[match.nodes.back()].wiring.outputs;
  whole.outputs.insert(whole.outputs.end(), last.begin(), last.end());
  return whole;
}

}  // namespace graven::runtime
