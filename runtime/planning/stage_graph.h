#pragma once

#include <vector>
#include "dnn/fusion.h"
#include "runtime/planning/schedule.h"

namespace graven::runtime {

// The nodes of one kernel call, and the ids of the storages that it reads and writes.
struct Wiring {
  // Stands for a constant, and for a tensor between fused nodes.
  static constexpr size_t kNoStorage = SIZE_MAX;

  std::vector<const Node*> nodes;
  std::vector<size_t> inputs, outputs;
  bool has_variable_size = false;
};

// All that planning needs of a stage and that depends on no symbol. It is worked out once for a model.
struct StageGraph {
  // Nodes that pose the same problem on the same weights, whatever values the symbols take. They share a
  // kernel.
  struct NodeClass {
    const Node* node;
    bool has_rectified_input;
    // The first class that differs from it in its weights alone, as the layers of a transformer do; or
    // itself. They share their checks and their algorithm.
    size_t twin;
    size_t symbol_set;  // Those that it depends on.
  };
  // A node that needs a kernel.
  struct Vertex {
    size_t node_class;
    Wiring wiring;
    std::vector<const dnn::FusionRule*> rules;  // Those that are rooted at its operator.
  };
  struct Result {
    size_t output;
    Var var;
  };

  StageGraph(const Schedule& schedule, size_t stage, const dnn::FusionRules& rules);

  Wiring wiring_of(const dnn::Match& match, const dnn::Fusion& fusion) const;

  // As places in Schedule::symbols(). The first is empty.
  std::vector<std::vector<size_t>> symbol_sets{1};
  std::vector<size_t> used_symbols;  // All that its plans depend on.
  std::vector<NodeClass> classes;    // Also of the other nodes, if their shape rules depend on symbols.
  std::vector<Vertex> vertices;      // In the order of execution.
  std::vector<dnn::Dag::Node> dag;   // For each vertex, but without its problem.
  std::vector<Result> results;  // Those that are computed in this stage, or whose shape is settled in it.
  Vars residents;               // The constants that something other than a kernel reads.
  std::vector<size_t> outside_arena;  // The storages that vertices use, and that this stage does not place.
};

}  // namespace graven::runtime
