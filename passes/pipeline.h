#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace graven::passes {

struct Pass {
  std::string_view name;
  GraphPtr (*run)(const Graph& graph);
};

// In order. A pass may stand in it more than once.
std::span<const Pass> pipeline();
// Each name once.
std::vector<std::string> pass_names();

// Refuses an unknown name in `disabled`.
GraphPtr optimize(GraphPtr graph, const std::vector<std::string>& disabled = {});

}  // namespace graven::passes
