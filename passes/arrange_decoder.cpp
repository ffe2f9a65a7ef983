// A token of a decoder is a chain of small steps, so those that one kernel can run are made neighbours.
#include "passes/arrange_decoder.h"

#include <algorithm>
#include <map>

#include "graph/copy.h"
#include "graph/rewriter.h"
#include "opr/block_quantization.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/source.h"
#include "opr/state.h"
#include "runtime/evaluate.h"

namespace graven::passes {
namespace {

// A constant, as it is or through a Cast.
const Tensor& stored_weight(Var var) {
  return (var.node->is<opr::Cast>() ? var.node->inputs[0] : var).constant();
}

// Stores 16-bit weights with a row for each result, as a GEMV reads them.
class WeightTransposer {
 public:
  Replacement visit(const Node& node, Vars inputs) {
    const auto* param = node.as<opr::MatMul>();
    if (param == nullptr || param->transpose_b || inputs[1].rank() != 2) return {};
    const Tensor& weight = stored_weight(inputs[1]);
    if (!weight || !is_narrow_float(weight.dtype())) return {};
    Tensor& transposed = known_[{weight.storage().get(), weight.shape()}];
    if (!transposed) {
      Graph scratch;
      transposed = evaluator_.run(*opr::transpose(opr::constant(scratch, weight), {1, 0}).node, {weight})[0];
    }
    inputs[1] = opr::cast(opr::constant(inputs[1].graph(), transposed), inputs[1].dtype());
    opr::MatMul::Param changed = *param;
    changed.transpose_b = true;
    return apply<opr::MatMul>(changed, inputs);
  }

 private:
  runtime::Evaluator evaluator_;
  std::map<std::pair<const Storage*, Shape>, Tensor> known_;  // The source graph keeps these storages alive.
};

bool is_projection(const Node& node) {
  return (node.is<opr::MatMul>() || node.is<opr::BlockQuantizedMatMul>()) &&
         std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                     [](Var input) { return static_cast<bool>(stored_weight(input)); });
}

// The projections of one tensor follow each other, and a cache is appended to just before it is read.
class Order {
 public:
  explicit Order(const Graph& graph) : is_added_(graph.nodes().size()) {
    const std::vector<const Node*> live = graph.live_nodes();
    std::map<size_t, std::vector<const Node*>> projections;  // By the id of what they project.
    for (const Node* node : live) {
      if (is_projection(*node)) projections[node->inputs[0].id()].push_back(node);
    }
    for (const Node* node : live) {
      if (node->is<opr::CacheAppend>()) {
        add_inputs(*node);
      } else if (is_projection(*node)) {
        for (const Node* sibling : projections[node->inputs[0].id()]) add(*sibling);
      } else {
        add(*node);
      }
    }
    for (const Output& output : graph.outputs()) add(*output.var.node);
  }

  std::vector<const Node*> nodes;

 private:
  // Only weights and appends can be missing, so this goes two nodes deep at most.
  void add_inputs(const Node& node) {
    for (Var input : node.inputs) add(*input.node);
  }

  void add(const Node& node) {
    if (is_added_[node.id]) return;
    add_inputs(node);
    is_added_[node.id] = true;
    nodes.push_back(&node);
  }

  std::vector<bool> is_added_;
};

GraphPtr reorder(const Graph& graph) {
  const auto target = std::make_shared<Graph>(graph.depth());
  Vars copies(graph.var_count());
  const Order order(graph);
  for (const Node* node : order.nodes) copy_node(*node, *target, copies);
  for (const Output& output : graph.outputs()) target->add_output(output.name, copies[output.var.id()]);
  return target;
}

}  // namespace

bool has_cache(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node& node) {
    const auto* form = node.as<opr::CarriedState>();
    return form != nullptr && form->kind == schema::StateKind::Cache;
  });
}

GraphPtr arrange_decoder(const Graph& graph) {
  WeightTransposer transposer;
  const GraphPtr transposed = rewrite_with_bodies(
      graph, [&](Rewriter&, const Node& node, const Vars& inputs) { return transposer.visit(node, inputs); });
  return in_all_bodies(*transposed, &reorder);
}

}  // namespace graven::passes
