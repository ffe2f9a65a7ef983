#include "importer/loop.h"

#include <algorithm>

#include "importer/node_order.h"
#include "importer/sequence.h"
#include "importer/value_converter.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/source.h"

namespace graven::importer {
namespace {

bool reads_list(const ValueNode& given) {
  return std::ranges::any_of(names_read_by(given.node.source()), [&](std::string_view name) {
    const std::optional<Value> value = given.scope.find(std::string(name));
    return value && value->form.kind == Form::Kind::List && !value->parts.empty();
  });
}

Iteration iteration_from(Var condition, std::span<const Value> outputs, size_t carried) {
  require(outputs.size() >= carried, "its body gives too few outputs");
  Iteration iteration{condition, {outputs.begin(), outputs.begin() + static_cast<int64_t>(carried)}};
  for (const Value& scanned : outputs.subspan(carried)) iteration.scanned.push_back(scanned.tensor());
  return iteration;
}

// As in other runtimes, the body's condition counts even if the node gives none to start with.
Results loop(const ValueNode& given) {
  const OnnxGraph& body = given.node.subgraph("body");
  require(!body.outputs.empty(), "its body gives no condition");
  // Exporters declare these two as scalars, or as vectors of one element.
  const auto as_declared = [&](Var scalar, size_t input) {
    const bool is_vector =
        input < body.inputs.size() && body.inputs[input].shape.value_or(Dims()).size() == 1;
    return is_vector ? opr::reshape(scalar, {1}) : scalar;
  };
  const auto convert = [&](Target& target, Gaps& gaps, Var number, const Values& carried,
                           const std::string& prefix) -> std::optional<Iteration> {
    Values inputs{as_declared(number, 0), as_declared(opr::filled(target.graph(), DType::Bool, 1), 1)};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    const Results outputs = convert_body(given.scope, body, inputs, target, gaps, prefix);
    if (!outputs) return std::nullopt;
    return iteration_from(outputs->front().tensor(), std::span(*outputs).subspan(1), carried.size());
  };
  const auto operand = [&](size_t index) {
    return given.input(index).tensor() ? given.node.input(index) : Var();
  };
  const Values initial(given.inputs.begin() + std::min<int64_t>(std::ssize(given.inputs), 2),
                       given.inputs.end());
  return convert_loop({operand(0), operand(1), initial, convert, reads_list(given)}, given.scope);
}

// One for each of `count` operands, and 0 by default.
Shape settings(NodeContext& node, std::string_view name, size_t count) {
  Shape values = node.attribute<Shape>(name).value_or(Shape(count));
  require(values.size() == count, "it has {} {} for {} operands", values.size(), name, count);
  return values;
}

Var reversed_if(int64_t direction, Var rows) {
  return direction == 0 ? rows : opr::slice_axis(rows, 0, rows.shape()[0] - 1, rows.shape()[0], -1);
}

// With the scanned axis first, and in the order in which they are read.
Vars scanned_inputs(NodeContext& node, size_t first, size_t count) {
  const Shape axes = settings(node, "scan_input_axes", count);
  const Shape directions = settings(node, "scan_input_directions", count);
  Vars inputs;
  for (size_t index = 0; index < count; ++index) {
    const Var x = node.input(first + index);
    inputs.push_back(reversed_if(directions[index], move_axis(x, normalize_axis(axes[index], x.rank()), 0)));
    const auto rows_in = [&](Var rows) { return opr::dim_values(node.graph(), {rows.shape()[0]}, {}); };
    node.target().require_at_run_time(
        opr::elemwise(ElemwiseMode::Equal, {rows_in(inputs[0]), rows_in(inputs.back())}),
        "the scanned inputs differ in length");
  }
  return inputs;
}

Results scan(const ValueNode& given) {
  NodeContext& node = given.node;
  require(node.opset() >= 9, "it is not supported before opset 9");
  const OnnxGraph& body = node.subgraph("body");
  const auto count = node.required<int64_t>("num_scan_inputs");
  require(count >= 1 && count <= std::ssize(given.inputs), "num_scan_inputs is {}", count);
  const Values initial(given.inputs.begin(), given.inputs.end() - count);
  const Vars scanned = scanned_inputs(node, initial.size(), count);
  const auto convert = [&](Target& target, Gaps& gaps, Var number, const Values& carried,
                           const std::string& prefix) -> std::optional<Iteration> {
    Values inputs = carried;
    for (Var rows : scanned) inputs.emplace_back(opr::gather(target.capture(rows), number));
    const Results outputs = convert_body(given.scope, body, inputs, target, gaps, prefix);
    return outputs ? std::optional(iteration_from({}, *outputs, carried.size())) : std::nullopt;
  };
  const Var length = opr::dim_values(node.graph(), {scanned[0].shape()[0]}, {});
  Results results = convert_loop({length, {}, initial, convert, reads_list(given)}, given.scope);
  if (!results) return std::nullopt;

  const std::span<Value> outputs = std::span(*results).subspan(initial.size());
  const Shape axes = settings(node, "scan_output_axes", outputs.size());
  const Shape directions = settings(node, "scan_output_directions", outputs.size());
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Var rows = reversed_if(directions[index], outputs[index].tensor());
    outputs[index] = move_axis(rows, 0, normalize_axis(axes[index], rows.rank()));
  }
  return results;
}

Results sequence_map(const ValueNode& given) {
  const OnnxGraph& body = given.node.subgraph("body");
  const Value first = whole_sequence(given.input(0));
  const auto convert = [&](Target& target, Gaps& gaps, Var number, const Values& carried,
                           const std::string& prefix) -> std::optional<Iteration> {
    Values inputs = given.inputs;
    for (Value& input : inputs) {
      for (Var& part : input.parts) part = target.capture(part);
      if (input.is_sequence()) input = item_at(whole_sequence(input), number, target);
    }
    const Results outputs = convert_body(given.scope, body, inputs, target, gaps, prefix);
    if (!outputs) return std::nullopt;
    Iteration iteration;
    for (size_t index = 0; index < carried.size(); ++index)
      iteration.carried.push_back(joined(carried[index], list_of({(*outputs)[index].tensor()})));
    return iteration;
  };
  const Values empty(body.outputs.size(), list_of({}));
  if (first.parts.empty()) return empty;
  const Var length = opr::dim_values(given.node.graph(), {length_of(first)}, {});
  return convert_loop({length, {}, empty, convert, reads_list(given)}, given.scope);
}

}  // namespace

ValueConverters loop_converters() {
  return {{"Loop", loop}, {"Scan", scan}, {"SequenceMap", sequence_map}};
}

}  // namespace graven::importer
