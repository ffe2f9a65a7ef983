#pragma once

#include <optional>

#include "dnn/fusion.h"
#include "dnn/loops/nest.h"

namespace graven::dnn::loops {

// What a device's loops can do, beyond those of any other.
struct Abilities {
  bool reduces_integers = false;
  bool quantizes = false;
  bool has_narrow_signs = false;  // Abs, Negate, Sign, IsNan and Equal take narrow floats as they are.
  bool gathers_elements = true;   // By an index for each.
};

// One nest that computes all outputs of the fusion, and rounds each part's result as that part would. A part
// may read another under any shape. Empty if no nest can, or only by repeating much of the work.
std::optional<Nest> lower(const Fusion& fusion, const Abilities& abilities = {});

// A problem as a fusion of one part.
Fusion alone(const Problem& problem);

// The rule of this name matches nothing itself: the planner grows regions of the nodes that it is rooted at,
// for as long as `create` takes them.
inline constexpr std::string_view kRegionRule = "fused_loop";

// That rule, for each operator that a nest can hold.
FusionRules region_rules(KernelPtr (*create)(const Fusion& fusion), const Abilities& abilities = {});

}  // namespace graven::dnn::loops
