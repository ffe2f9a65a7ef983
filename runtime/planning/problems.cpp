#include "runtime/planning/problems.h"
#include <algorithm>

namespace graven::runtime {
namespace {

void check_shapes(const Node& node, Substitution& extents) {
  Operands operands = operands_of(node);
  for (TensorType& type : operands.types) type.shape = extents(type.shape);
  operands.dims = extents(operands.dims);
  const TensorTypes actual = node.type->infer(node.param, operands);
  for (Var output : node.outputs()) {
    const TensorDesc expected = desc_of(output, extents);
    element_count(expected.shape);
    require(actual[output.index] == to_type(expected),
            "these inputs give {}, but the model was compiled for {}", actual[output.index], expected);
  }
}

bool has_work(const dnn::Problem& problem) {
  return std::ranges::any_of(problem.outputs, [](const TensorDesc& desc) { return desc.count() > 0; });
}

}  // namespace

TensorDesc desc_of(Var var, Substitution& extents) {
  return {var.dtype(), to_shape(extents(var.shape())).value()};
}

void Problems::update(std::span<const int64_t> symbol_values, Substitution& extents) {
  const auto value_of = [&](size_t symbol) { return symbol_values[symbol]; };
  ++version_;
  for (size_t index = 0; index < symbol_sets_.size(); ++index) {
    const std::vector<size_t>& symbols = graph_.symbol_sets[index];
    SymbolSet& set = symbol_sets_[index];
    if (std::ranges::equal(symbols, set.values, {}, value_of)) continue;
    set.values.resize(symbols.size());
    std::ranges::transform(symbols, set.values.begin(), value_of);
    set.version = version_;
  }
  for (size_t index = 0; index < latest_.size(); ++index) {
    const StageGraph::NodeClass& node_class = graph_.classes[index];
    Latest& latest = latest_[index];
    if (latest.version >= symbol_sets_[node_class.symbol_set].version) continue;
    latest.problem =
        with_context([&] { return describe(*node_class.node); }, [&] { return pose(index, extents); });
    latest.has_work = latest.problem && has_work(*latest.problem);
    latest.version = version_;
  }
}

ProblemPtr Problems::pose(size_t node_class, Substitution& extents) const {
  const StageGraph::NodeClass& own = graph_.classes[node_class];
  const bool is_first_twin = own.twin == node_class;
  if (is_first_twin && own.symbol_set != 0) check_shapes(*own.node, extents);
  if (!computes(*own.node)) return nullptr;
  dnn::Problem problem = is_first_twin ? describe_shapes(own, extents) : *of(own.twin);
  problem.constants.resize(problem.inputs.size());
  for (size_t input = 0; input < problem.inputs.size(); ++input) {
    // It may be a view of the constant.
    const Tensor& value = model_.schedule().storage(own.node->inputs[input]).constant();
    if (value) problem.constants[input] = {problem.inputs[input], value.storage()};
  }
  return std::make_shared<const dnn::Problem>(std::move(problem));
}

dnn::Problem Problems::describe_shapes(const StageGraph::NodeClass& node_class, Substitution& extents) const {
  const Node& node = *node_class.node;
  dnn::Problem problem{.op = node.type->name,
                       .param = node.param,
                       .dims = to_shape(extents(node.dims)).value(),
                       .device = &model_.device(),
                       .has_rectified_input = node_class.has_rectified_input};
  for (Var input : node.inputs) problem.inputs.push_back(desc_of(input, extents));
  for (Var output : node.outputs()) {
    problem.outputs.push_back(desc_of(output, extents));
    // Kernels keep tables that grow with their tensors, so this cannot wait for the arena.
    model_.device().budget().require_within_limit(problem.outputs.back().bytes(), "its result");
  }
  return problem;
}

}  // namespace graven::runtime
