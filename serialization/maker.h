#pragma once

#include "graph/graph.h"
#include "opr/table.h"

namespace graven::serialization {

// Rebuilds stored nodes of one operator and one input count.
class Maker {
 public:
  // Refuses, by name, an unknown operator and a count that none of its makers takes.
  static Maker find(const opr::OperatorTable& operators, std::string_view name, size_t input_count);

  // `spec` lacks only the type and the param. The shape rule runs, and so checks the file.
  const Node& make(Graph& graph, std::string_view param_bytes, NodeSpec spec) const;

 private:
  explicit Maker(const OperatorType& type) : type_(type) {}

  const OperatorType& type_;
};

}  // namespace graven::serialization
