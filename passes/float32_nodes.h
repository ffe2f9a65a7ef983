#pragma once

#include "graph/graph.h"

namespace graven::passes {

// A convolution, MatMul, GroupedMatMul or Attention.
bool is_gemm(const Node& node);

// By node id: whether a later node needs more of its result, or a larger one, than float16 keeps.
std::vector<bool> find_float32_nodes(const Graph& graph);

}  // namespace graven::passes
