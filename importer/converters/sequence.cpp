// Sequences and optionals.
#include "importer/sequence.h"

#include <numeric>

#include "importer/value_converter.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/reduce.h"
#include "opr/selection.h"
#include "opr/source.h"

namespace graven::importer {
namespace {

using enum ElemwiseMode;
using Kind = Form::Kind;

// A split into more pieces gives a Stack.
constexpr int64_t kLongestList = 256;

Var integer(Graph& graph, Dim value) {
  return opr::dim_values(graph, {value}, {});
}

Var scalar_position(NodeContext& node, size_t input) {
  return opr::reshape(opr::cast(node.input(input), DType::Int64), {});
}

// Counted from the front. It may be the length itself if that is `last`.
Var checked_position(Var position, Dim length, Dim last, Target& target) {
  Graph& graph = target.graph();
  const Var counted =
      opr::where(opr::elemwise(Less, {position, 0.0}), position + integer(graph, length), position);
  target.require_at_run_time(opr::elemwise(And, {opr::elemwise(LessEqual, {0.0, counted}),
                                                 opr::elemwise(LessEqual, {counted, integer(graph, last)})}),
                             "the position lies outside the sequence");
  return target.simplified(counted);
}

Results identity(const ValueNode& given) {
  return Values{given.node.has_input(0) ? given.node.input(0) : given.input(0)};
}

Results construct(const ValueNode& given) {
  return Values{list_of(given.node.inputs())};
}

Results empty(const ValueNode& given) {
  given.node.ignore("dtype");
  return Values{list_of({})};
}

Results length(const ValueNode& given) {
  return Values{integer(given.node.graph(), length_of(whole_sequence(given.input(0))))};
}

Results at(const ValueNode& given) {
  return Values{item_at(whole_sequence(given.input(0)), scalar_position(given.node, 1), given.node.target())};
}

Results insert(const ValueNode& given) {
  NodeContext& node = given.node;
  require(given.input(0).is_sequence(), "input 0 is not a sequence");
  Value longer = joined(given.input(0).content(), list_of({node.input(1)}));
  if (!node.has_input(2)) return Values{longer};

  const Dim length = length_of(whole_sequence(given.input(0)));
  const Var position = checked_position(scalar_position(node, 2), length, length, node.target());
  if (const std::optional<int64_t> known = position_in_list(longer, position, node.target())) {
    std::rotate(longer.parts.begin() + *known, longer.parts.end() - 1, longer.parts.end());
    return Values{longer};
  }
  const Var places = opr::iota(node.graph(), length + 1);
  const Var others = places - opr::cast(opr::elemwise(Less, {position, places}), DType::Int64);
  const Var sources =
      opr::where(opr::elemwise(Equal, {places, position}), integer(node.graph(), length), others);
  return Values{value_of(gathered(stack_of(longer), sources))};
}

Results erase(const ValueNode& given) {
  NodeContext& node = given.node;
  Value sequence = whole_sequence(given.input(0));
  const Dim length = length_of(sequence);
  const Var position =
      checked_position(node.has_input(1) ? scalar_position(node, 1) : integer(node.graph(), -1), length,
                       length - 1, node.target());
  if (const std::optional<int64_t> known = position_in_list(sequence, position, node.target())) {
    sequence.parts.erase(sequence.parts.begin() + *known);
    return Values{sequence};
  }
  const Var places = opr::iota(node.graph(), length - 1);
  const Var sources = places + opr::cast(opr::elemwise(LessEqual, {position, places}), DType::Int64);
  return Values{value_of(gathered(stack_of(sequence), sources))};
}

Results concat(const ValueNode& given) {
  NodeContext& node = given.node;
  Value sequence = whole_sequence(given.input(0));
  const auto axis = node.required<int64_t>("axis");
  const bool is_new_axis = node.flag("new_axis");
  if (sequence.form.kind == Kind::Stack)
    return Values{concatenated(stack_of(sequence), axis, is_new_axis, node.target())};
  require(!sequence.parts.empty(), "the sequence is empty");
  for (Var& item : sequence.parts) item = is_new_axis ? opr::unsqueeze(item, {axis}) : item;
  return Values{opr::concat(sequence.parts, axis)};
}

Value split_to_list(Var x, int64_t axis, const Dims& sizes) {
  Dims whole = x.shape();
  whole[axis] = std::accumulate(sizes.begin(), sizes.end(), Dim(0));
  const Var checked = opr::reshape(x, whole);
  Vars pieces;
  Dim start = 0;
  for (Dim size : sizes) {
    pieces.push_back(opr::slice_axis(checked, axis, start, size));
    start = start + size;
  }
  return list_of(pieces);
}

// The padding of a piece repeats what follows it.
Value split_to_stack(Var x, int64_t axis, Var sizes, Dim longest) {
  Graph& graph = x.graph();
  const Var starts = apply<opr::Cumulative>({.axis = 0, .exclusive = true}, {sizes});
  const Var positions = opr::elemwise(
      Min, {opr::unsqueeze(starts, {1}) + opr::iota(graph, longest), integer(graph, x.shape()[axis] - 1)});
  Stack stack = uniform_stack(move_axis(opr::gather(x, positions, axis), axis, 0));
  const Var is_split = opr::elemwise(Equal, {opr::iota(graph, std::ssize(x.shape())), integer(graph, axis)});
  stack.extents = opr::where(is_split, opr::unsqueeze(sizes, {1}), stack.extents);
  stack.is_ragged[axis] = true;
  return value_of(stack);
}

Value split_by_sizes(Var x, int64_t axis, Var sizes, Target& target) {
  if (provably_at_most(sizes.shape()[0], kLongestList) && sizes.shape()[0].is_constant())
    return split_to_list(x, axis, target.extents(sizes));
  const Var extent = integer(x.graph(), x.shape()[axis]);
  const auto adds_up = [&](Var parts) { return opr::elemwise(Equal, {opr::sum(parts, {0}), extent}); };
  target.require_at_run_time(opr::elemwise(And, {adds_up(sizes), adds_up(opr::relu(sizes))}),
                             "the sizes do not add up to the extent");
  const Var longest = opr::relu(opr::reduce(schema::ReduceMode::Max, sizes, {0}));
  return split_to_stack(x, axis, sizes, target.extents(longest)[0]);
}

// The last piece may be shorter.
Value split_by_size(Var x, int64_t axis, Dim size) {
  const Dim extent = x.shape()[axis];
  const Dim count = ceil_div(extent, size);
  if (count.is_constant() && count.value() <= kLongestList) {
    Dims sizes(count.value(), size);
    if (!sizes.empty()) sizes.back() = extent - size * (count - 1);
    return split_to_list(x, axis, sizes);
  }
  Graph& graph = x.graph();
  const Var left = integer(graph, extent) - opr::iota(graph, count) * integer(graph, size);
  return split_to_stack(x, axis, opr::elemwise(Min, {left, integer(graph, size)}), size);
}

Value unbind(Var x, int64_t axis, bool keeps_axis) {
  const Dim extent = x.shape()[axis];
  if (!extent.is_constant() || extent.value() > kLongestList) {
    const Var items = move_axis(x, axis, 0);
    return value_of(uniform_stack(keeps_axis ? opr::unsqueeze(items, {axis + 1}) : items));
  }
  Value pieces = split_to_list(x, axis, Dims(extent.value(), 1));
  for (Var& piece : pieces.parts) piece = keeps_axis ? piece : opr::squeeze(piece, {axis});
  return pieces;
}

Results split(const ValueNode& given) {
  NodeContext& node = given.node;
  const Var x = node.input(0);
  const int64_t axis = normalize_axis(node.integer("axis", 0), x.rank());
  const bool keeps_axis = node.flag("keepdims", true);
  if (!node.has_input(1)) return Values{unbind(x, axis, keeps_axis)};
  const Var sizes = opr::cast(node.input(1), DType::Int64);
  require(sizes.rank() <= 1, "its sizes are {}", sizes.type());
  // As PyTorch spells repeat_interleave.
  if (sizes.rank() == 1 && sizes.node->is<opr::Broadcast>() &&
      node.target().known_integer(sizes.node->inputs[0]) == 1) {
    const Var are_enough =
        opr::elemwise(Equal, {integer(x.graph(), sizes.shape()[0]), integer(x.graph(), x.shape()[axis])});
    node.target().require_at_run_time(are_enough, "the sizes do not add up to the extent");
    return Values{unbind(x, axis, true)};
  }
  if (sizes.rank() == 1) return Values{split_by_sizes(x, axis, sizes, node.target())};
  const Dim size = node.extents(sizes)[0];
  require(!provably_less(size, 1), "its pieces have the size {}", size);
  // ONNX ignores keepdims here, but PyTorch's exporter and ONNX Runtime do not.
  return Values{size == 1 ? unbind(x, axis, keeps_axis) : split_by_size(x, axis, size)};
}

Results optional(const ValueNode& given) {
  given.node.ignore("type");
  return Values{given.input(0)};
}

Results has_element(const ValueNode& given) {
  const Value value = given.input(0);
  if (value.form.is_optional) return Values{value.parts.back()};
  return Values{opr::filled(given.node.graph(), DType::Bool, value.form.kind == Kind::Nothing ? 0 : 1)};
}

Results get_element(const ValueNode& given) {
  const Value value = given.input(0);
  require(value.form.kind != Kind::Nothing, "the optional is empty");
  if (value.form.is_optional)
    given.node.target().require_at_run_time(value.parts.back(), "the optional is empty");
  return Values{value.content()};
}

}  // namespace

ValueConverters sequence_converters() {
  return {
      {"ConcatFromSequence", concat},
      {"Identity", identity},
      {"Optional", optional},
      {"OptionalGetElement", get_element},
      {"OptionalHasElement", has_element},
      {"SequenceAt", at},
      {"SequenceConstruct", construct},
      {"SequenceEmpty", empty},
      {"SequenceErase", erase},
      {"SequenceInsert", insert},
      {"SequenceLength", length},
      {"SplitToSequence", split},
  };
}

}  // namespace graven::importer
