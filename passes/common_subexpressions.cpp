#include "base/hash.h"
#include "graph/rewriter.h"
#include "opr/elemwise.h"
#include "passes/passes.h"

namespace graven::passes {

// A graph merges identical nodes on insertion; this pass makes equal nodes identical.
GraphPtr common_subexpressions(const Graph& graph) {
  std::unordered_multimap<uint64_t, Var> constants;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    if (node.is<opr::Constant>()) {
      const uint64_t hash = checksum(node.value.bytes());
      const auto [first, last] = constants.equal_range(hash);
      for (auto known = first; known != last; ++known) {
        if (known->second.constant() == node.value) return known->second;
      }
      return constants.emplace(hash, rewriter.graph().shallow_copy(node, {}).output())->second;
    }
    const auto* elemwise = node.as<opr::Elemwise>();
    if (elemwise == nullptr || !signature(elemwise->mode).commutes || inputs[0].id() <= inputs[1].id())
      return {};
    return rewriter.graph().shallow_copy(node, {inputs[1], inputs[0]}).output();
  });
}

}  // namespace graven::passes
