#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace graven::passes {

// The compiler rounds weights once, after the main passes. Each kind of rounding leaves work for a few more.
enum class Phase : uint8_t { Main, AfterCompression, AfterNarrowing };

// Each name once.
std::vector<std::string> pass_names();

// Called after each pass.
using Observer = std::function<void(std::string_view pass, const Graph& before, const GraphPtr& after)>;

// Runs the passes of one phase. Refuses an unknown name in `disabled`.
GraphPtr optimize(GraphPtr graph, const std::vector<std::string>& disabled = {},
                  const Observer& observer = {}, Phase phase = Phase::Main);

}  // namespace graven::passes
