#pragma once

#include <unordered_map>

#include "graph/graph.h"

namespace graven::opr {

// A branch, or the body of a loop, while it is being built.
class Body {
 public:
  explicit Body(Graph& outer);

  Graph& graph() const { return *graph_; }
  GraphPtr shared_graph() const { return graph_; }

  // A variable of the graph around it, as the body sees it. Constants are copied in, so that passes and
  // kernels know them; anything else becomes an input.
  Var capture(Var outer);
  // An input that a loop provides. These come before any capture.
  Var parameter(const TensorType& type);

  // The variables of the outer graph behind the inputs after the parameters.
  const Vars& captured() const { return captured_; }
  // The one behind an input, or an empty Var for a parameter.
  Var source_of(Var input) const;
  // Whether the outer graph knows every symbol of this extent.
  bool is_known_outside(Dim extent) const;
  // Those that its nodes use.
  Dims outer_symbols() const;
  // One that the shape of a parameter binds.
  Dim new_parameter_symbol();

  GraphPtr finish(const Vars& results);

 private:
  Var new_input(const TensorType& type, std::string_view name = {});
  Var copy(Var outer);

  Graph& outer_;
  std::shared_ptr<Graph> graph_;
  std::optional<Graph::Scope> origin_;
  Vars captured_;
  Dims parameter_symbols_;
  std::unordered_map<size_t, Var> inner_;  // By the id of the outer variable.
};

}  // namespace graven::opr
