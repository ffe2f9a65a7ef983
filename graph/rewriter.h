#pragma once

#include <span>

#include "base/function_ref.h"
#include "graph/graph.h"

namespace graven {

// What a rule puts in place of a node's outputs. Empty keeps the node.
struct Replacement {
  Replacement() = default;
  Replacement(Var var) : vars(var ? Vars{var} : Vars{}) {}
  Replacement(Vars all) : vars(std::move(all)) {}

  Vars vars;
};

class Rewriter;

// Called for each live node of the source graph, in order, with its inputs in the new graph.
using Rule = FunctionRef<Replacement(Rewriter& rewriter, const Node& node, const Vars& inputs)>;

// Builds a new graph. A node that the rule keeps is shallow-copied; a replacement must keep its shapes and
// dtypes. Nodes that the rule builds inherit the names and policy of the node that they replace.
GraphPtr rewrite(const Graph& source, Rule rule);

// Likewise, but the rule also sees the nodes of each body, after the node that runs it. Ids repeat from graph
// to graph, so it must not keep facts by them.
GraphPtr rewrite_with_bodies(const Graph& source, Rule rule);

// For a pass that works on one graph: gives it each body, the innermost first, and then the graph itself.
GraphPtr in_all_bodies(const Graph& source, FunctionRef<GraphPtr(const Graph&)> pass);

class Rewriter {
 public:
  Graph& graph() { return *target_; }
  // For a rule whose variables may outlive a rewrite that fails.
  std::shared_ptr<Graph> shared_graph() { return target_; }

  // The new variable that stands for an already visited one.
  Var operator[](Var source) const { return mapped_[source.id()]; }

  // How often the source graph reads a variable. Being an output counts as a use.
  int use_count(Var source) const { return use_counts_[source.id()]; }
  // The nodes of the source graph that read a variable, once per use.
  std::span<const Node* const> readers(Var source) const {
    return {readers_.data() + first_readers_[source.id()], readers_.data() + first_readers_[source.id() + 1]};
  }

  // Adds an edited copy of an earlier node that now does the current node's work too.
  Var fuse(NodeSpec spec);
  // The current origin with the names of `absorbed` in front, for a Graph::Scope.
  Origin origin_with(std::span<const Node* const> absorbed) const;

  // A further output, after those of the source graph.
  void add_output(std::string name, Var var) { further_outputs_.push_back({std::move(name), var}); }

 private:
  friend GraphPtr rewrite(const Graph& source, Rule rule);
  explicit Rewriter(const Graph& source);
  void visit(const Node& node, Rule rule);

  std::vector<const Node*> live_;
  std::shared_ptr<Graph> target_;
  Vars mapped_;
  std::vector<int> use_counts_;
  // One list for all variables, in which those of each begin at its entry of first_readers_.
  std::vector<const Node*> readers_;
  std::vector<size_t> first_readers_;
  std::vector<Output> further_outputs_;
};

}  // namespace graven
