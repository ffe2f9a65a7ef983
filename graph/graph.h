#pragma once

#include <deque>
#include <memory>
#include <memory_resource>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "graph/node.h"
#include "graph/node_index.h"

namespace graven {

struct Output {
  std::string name;
  Var var;
};

// Owns immutable nodes in the order of their insertion. That order is topological, so nothing recurses.
class Graph {
 public:
  Graph() = default;
  // For a body, which lies inside `depth` other graphs.
  explicit Graph(size_t depth);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  // Checks the node against its shape rule. An identical pure node, if there is one, is returned instead.
  const Node& add(NodeSpec spec) { return insert(std::move(spec), nullptr); }

  // Adds an Op with the current origin.
  template <class Op>
  const Node& add(typename Op::Param param, Vars inputs, Dims dims = {}, Tensor value = {}) {
    return add({&kOperatorType<Op>, std::move(param), std::move(inputs), std::move(dims), std::move(value),
                origin_});
  }

  // The node, from any graph, on other inputs. Its param, value and names are shared, and so
  // are its types if the new inputs look like the old ones.
  const Node& shallow_copy(const Node& node, Vars inputs);

  void add_output(std::string name, Var var);

  // A name that neither this graph nor one around it has given to a symbol.
  Dim new_symbol(std::string_view stem);
  // The node that binds a symbol from data, or null.
  const Node* binder_of(Dim symbol) const;
  size_t depth() const { return depth_; }

  const std::pmr::deque<Node>& nodes() const { return nodes_; }
  const Vars& inputs() const { return inputs_; }
  const std::vector<Output>& outputs() const { return outputs_; }
  size_t var_count() const { return var_count_; }

  // In order: the inputs, states, updates and checks, and every node that they or an output depend on.
  std::vector<const Node*> live_nodes() const;

  // How many elements its constants had before any rewrite. This bounds what passes may compute.
  int64_t original_elements() const;

  // While it lives, builder functions give their nodes this origin.
  class Scope {
   public:
    Scope(Graph& graph, Origin origin)
        : graph_(graph), outer_(std::exchange(graph.origin_, std::move(origin))) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { graph_.origin_ = std::move(outer_); }

   private:
    Graph& graph_;
    Origin outer_;
  };

  const Origin& origin() const { return origin_; }

 private:
  friend class Rewriter;

  void check(const NodeSpec& spec) const;
  // The shape rule runs unless `types` is what it would give.
  const Node& insert(NodeSpec spec, const SharedList<TensorType>* types);

  // Nodes and their inputs lie side by side, so that a walk through a large graph finds each one fetched
  // ahead.
  std::pmr::monotonic_buffer_resource memory_{std::pmr::new_delete_resource()};
  std::pmr::deque<Node> nodes_{&memory_};
  NodeIndex mergeable_;
  std::unordered_map<Dim, const Node*, DimHash> symbol_binders_;
  Vars inputs_;
  std::vector<Output> outputs_;
  std::unordered_set<std::string> input_names_, output_names_;
  size_t var_count_ = 0, symbol_count_ = 0;
  size_t depth_ = 0;
  size_t height_ = 0;  // How deeply its bodies nest.
  std::optional<int64_t> inherited_elements_;
  Origin origin_;
};

// The live nodes of a graph, each followed by those of its bodies.
std::vector<const Node*> live_nodes_with_bodies(const Graph& graph);

// Adds an Op to the graph of its first input, and returns its first output.
template <class Op>
Var apply(typename Op::Param param, Vars inputs, Dims dims = {}) {
  require(!inputs.empty(), "{} needs an input", Op::name);
  Graph& graph = inputs.front().graph();
  return graph.add<Op>(std::move(param), std::move(inputs), std::move(dims)).output();
}

}  // namespace graven
