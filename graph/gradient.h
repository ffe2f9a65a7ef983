#pragma once

#include "graph/graph.h"

// Reverse-mode differentiation. Gradients are new nodes of the same graph, so they differentiate again.
namespace graven {

struct GradientRule {
  std::string_view op;
  // From the gradients of the outputs, those of the first inputs. An empty Var is 0.
  Vars (*apply)(const Node& node, const Vars& dy);
  // How many of its first outputs can take a gradient.
  size_t outputs = 1;
};

using GradientRules = std::vector<GradientRule>;

struct GradientTable {
  GradientRules rules;
  Var (*add)(Var a, Var b);
  Var (*zeros_like)(Var x);

  // Null if there is none.
  const GradientRule* find(std::string_view op) const;
};

enum class Derivative {
  Total,
  Partial,  // Nothing flows on through one variable to another, and a repeated variable counts once.
};

// The gradients of `wrt`, given those of `outputs`. Only floats carry gradients; one that nothing reaches is
// an empty Var. New nodes have the origin, and so the execution policy, of the node that they differentiate.
Vars backpropagate(const GradientTable& table, const Vars& outputs, const Vars& dy, const Vars& wrt,
                   Derivative kind = Derivative::Total);

}  // namespace graven
