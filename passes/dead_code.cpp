#include "graph/rewriter.h"
#include "passes/passes.h"

namespace graven::passes {

// The rewriter visits live nodes only.
GraphPtr dead_code(const Graph& graph) {
  return rewrite(graph, [](Rewriter&, const Node&, const Vars&) { return Replacement(); });
}

}  // namespace graven::passes
