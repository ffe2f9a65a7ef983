#pragma once

#include <functional>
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

// Called after each pass.
using Observer = std::function<void(std::string_view pass, const Graph& before, const GraphPtr& after)>;

// Refuses an unknown name in `disabled`.
GraphPtr optimize(GraphPtr graph, const std::vector<std::string>& disabled = {},
                  const Observer& observer = {});

}  // namespace graven::passes
