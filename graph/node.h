#pragma once

#include <string>
#include <vector>

#include "base/arena_allocator.h"
#include "base/policy.h"
#include "base/shared_list.h"
#include "graph/operator.h"

namespace graven {

struct Node;

// One output of a node. Valid while its graph lives.
struct Var {
  const Node* node = nullptr;
  uint32_t index = 0;

  explicit operator bool() const { return node != nullptr; }
  bool operator==(const Var&) const = default;

  Graph& graph() const;
  // Numbers the variables of a graph from 0.
  size_t id() const;
  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Dims& shape() const { return type().shape; }
  size_t rank() const { return type().rank(); }
  // The value of a Constant node, or an empty Tensor.
  const Tensor& constant() const;
};

// The inputs of a node lie in the memory of its graph, and any copy of them on the heap.
using Vars = std::vector<Var, ArenaAllocator<Var>>;

// Where a node comes from. Nodes built in its place inherit this.
struct Origin {
  SharedList<std::string> names;  // Its own name, then those of the source nodes fused into it.
  ExecutionPolicy policy;
};

// Everything that defines a node. To change a node, copy its spec, edit that and add it to a graph.
struct NodeSpec {
  const OperatorType* type = nullptr;
  Param param;
  Vars inputs;
  Dims dims;     // Symbolic arguments, such as the target of a Reshape.
  Tensor value;  // Of a constant.
  Origin origin;
  Bodies bodies;
};

// Graphs hand nodes out as const only.
struct Node : NodeSpec {
  Graph* graph;
  size_t id;  // Its position in the graph; inputs come earlier.
  size_t first_var_id;
  SharedList<TensorType> output_types;
  bool foldable;  // Whether its value can be computed at compile time.

  Var output(size_t index = 0) const { return {this, static_cast<uint32_t>(index)}; }
  Vars outputs() const;
  // Those that get their values from data when it runs.
  std::span<const Dim> new_symbols() const {
    return std::span(dims).first(type->new_symbols(param, dims.size()));
  }
  std::string_view name() const { return origin.names.empty() ? std::string_view() : origin.names.front(); }

  template <class Op>
  bool is() const {
    return type->name == Op::name;
  }
  // The param if this is an Op, else null.
  template <class Op>
  const typename Op::Param* as() const {
    return is<Op>() ? &param.as<typename Op::Param>() : nullptr;
  }
};

// As in "Convolution 'stem'".
std::string describe(const NodeSpec& node);

// The operands of the shape rule, with the symbolic types of the inputs.
Operands operands_of(const NodeSpec& node);

inline Graph& Var::graph() const {
  require(node != nullptr, "an operand is an empty variable");
  return *node->graph;
}

inline size_t Var::id() const {
  return node->first_var_id + index;
}

inline const TensorType& Var::type() const {
  require(node != nullptr, "an operand is an empty variable");
  return node->output_types[index];
}

inline const Tensor& Var::constant() const {
  static const Tensor none;
  return node->type->role == Role::Constant ? node->value : none;
}

}  // namespace graven
