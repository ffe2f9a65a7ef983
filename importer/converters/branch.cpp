#include "importer/branches.h"
#include "importer/value_converter.h"

namespace graven::importer {
namespace {

Results if_then_else(const ValueNode& given) {
  const auto& [scope, node, inputs] = given;
  const OnnxGraph& then_graph = node.subgraph("then_branch");
  const OnnxGraph& else_graph = node.subgraph("else_branch");
  const Var condition = node.input(0);
  require(condition.dtype() == DType::Bool && may_equal(product(condition.shape()), 1),
          "its condition is {}, not one bool", condition.type());
  const std::optional<Dims> from_shapes = node.known_dims(condition);
  const Divergence::Key key =
      from_shapes ? Divergence::Key(from_shapes->at(0)) : std::pair(node.source().name, &then_graph);
  std::optional<bool> holds = scope.assumption(key);
  if (const std::optional<int64_t> known = scope.target().known_integer(condition)) holds = *known != 0;
  if (holds) return convert_body(scope, *holds ? then_graph : else_graph, {}, scope.target(), scope.gaps());

  Branch if_true(scope.target());
  Branch if_false(scope.target());
  const Results true_results = convert_body(scope, then_graph, {}, if_true.target, scope.gaps());
  const Results false_results = convert_body(scope, else_graph, {}, if_false.target, scope.gaps());
  if (!true_results || !false_results) return std::nullopt;
  if_true.results = *true_results;
  if_false.results = *false_results;
  if (const std::optional<size_t> index = result_of_two_ranks(if_true, if_false)) {
    throw Divergence{
        key, node.source().name, condition,
        fmt::format("the branches of '{}' give {} and {}, and nothing after it settles the rank, so its "
                    "condition must be known at compile time; {}",
                    node.source().name, if_true.results[*index].parts[0].type(),
                    if_false.results[*index].parts[0].type(), scope.target().why_unknown(condition))};
  }
  return join_results(condition, if_true, if_false);
}

}  // namespace

ValueConverters branch_converters() {
  return {{"If", if_then_else}};
}

}  // namespace graven::importer
