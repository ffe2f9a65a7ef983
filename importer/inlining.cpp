#include "importer/inlining.h"

#include <algorithm>

namespace graven::importer {
namespace {

struct Size {
  size_t nodes = 0, nesting = 0;
};

class Measurer {
 public:
  explicit Measurer(const OnnxModel& model) : model_(model) {}

  Size of_graph(const OnnxGraph& graph, size_t depth) {
    check_nesting(depth);
    Size size{graph.nodes.size()};
    const auto add = [&](Size inner) {
      size = {size.nodes + inner.nodes, std::max(size.nesting, inner.nesting + 1)};
      check_nesting(size.nesting);
      require(size.nodes <= kMaxNodes, "with its functions inlined, it exceeds the limit of {} nodes",
              kMaxNodes);
    };
    for (const OnnxNode& node : graph.nodes) {
      for (const auto& [name, branch] : node.subgraphs) add(of_graph(*branch, depth + 1));
      const auto called = model_.functions.find({node.domain, node.op_type, node.overload});
      if (called != model_.functions.end()) add(of_function(node.op_type, called->second, depth + 1));
    }
    return size;
  }

 private:
  static void check_nesting(size_t depth) {
    require(depth <= kMaxNesting, "functions and branches are nested more than {} deep", kMaxNesting);
  }

  Size of_function(const std::string& name, const OnnxFunction& function, size_t depth) {
    const auto [known, is_new] = sizes_.try_emplace(&function);
    if (is_new) known->second = of_graph(function.body, depth);
    if (!known->second) fail("the function '{}' calls itself", name);
    return *known->second;
  }

  const OnnxModel& model_;
  std::map<const OnnxFunction*, std::optional<Size>> sizes_;  // Empty while it is being measured.
};

}  // namespace

size_t check_inlining(const OnnxModel& model) {
  return Measurer(model).of_graph(model.graph, 0).nodes;
}

}  // namespace graven::importer
