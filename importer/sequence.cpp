#include "importer/sequence.h"

#include <algorithm>

#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/reduce.h"
#include "opr/selection.h"
#include "opr/source.h"

namespace graven::importer {
namespace {

using Kind = Form::Kind;

bool has_ragged_axis(const std::vector<bool>& is_ragged) {
  return std::ranges::count(is_ragged, true) > 0;
}

void require_same_rank(size_t a, size_t b) {
  require(a == b,
          "a sequence whose items have rank {} and {} needs a length and positions that are constants", a, b);
}

Stack joined(const std::vector<Stack>& stacks) {
  Dims largest = stacks[0].items.shape();
  std::vector<bool> is_ragged = stacks[0].is_ragged;
  for (const Stack& stack : stacks) {
    require_same_rank(is_ragged.size(), stack.is_ragged.size());
    for (size_t axis = 1; axis < largest.size(); ++axis) {
      if (stack.is_ragged[axis - 1] || stack.items.shape()[axis] != largest[axis]) is_ragged[axis - 1] = true;
      largest[axis] = max(largest[axis], stack.items.shape()[axis]);
    }
  }
  Vars items;
  Vars extents;
  for (const Stack& stack : stacks) {
    Dims missing(largest.size(), 0);
    for (size_t axis = 1; axis < largest.size(); ++axis)
      missing[axis] = largest[axis] - stack.items.shape()[axis];
    items.push_back(opr::pad(stack.items, Dims(largest.size(), 0), missing));
    extents.push_back(stack.extents);
  }
  return {opr::concat(items, 0), opr::concat(extents, 0), is_ragged};
}

// Of each item, as a column.
Var extents_along(const Stack& stack, int64_t axis) {
  return opr::slice_axis(stack.extents, 1, axis, 1);
}

// Cuts off padding along an axis in which the items must be equal.
Var evened(Var items, const Stack& stack, int64_t axis, Target& target) {
  const Var extents = extents_along(stack, axis);
  const Var largest = opr::relu(opr::reduce(schema::ReduceMode::Max, extents, {0, 1}));
  const Var smallest = opr::reduce(schema::ReduceMode::Min, extents, {0, 1});
  target.require_at_run_time(opr::elemwise(ElemwiseMode::LessEqual, {largest, smallest}),
                             fmt::format("the items of a sequence differ along axis {}", axis));
  return opr::slice_axis(items, axis + 1, 0, target.extents(largest)[0]);
}

}  // namespace

Value list_of(Vars items) {
  return {{Kind::List}, std::move(items)};
}

Value value_of(const Stack& stack) {
  Value value{{Kind::Stack, stack.is_ragged}, {stack.items}};
  if (has_ragged_axis(stack.is_ragged)) value.parts.push_back(stack.extents);
  return value;
}

Value whole_sequence(const Value& value) {
  require(value.is_sequence(), "it needs a sequence");
  if (value.form.hidden_by != 0) throw HiddenItemsRead{value.form.hidden_by};
  return value.content();
}

Dim length_of(const Value& sequence) {
  return sequence.form.kind == Kind::List ? std::ssize(sequence.parts) : sequence.parts[0].shape()[0];
}

std::optional<int64_t> position_in_list(const Value& sequence, Var position, Target& target) {
  const std::optional<int64_t> known = target.known_integer(position);
  if (sequence.form.kind != Kind::List || !known) return std::nullopt;
  const int64_t length = std::ssize(sequence.parts);
  require(*known >= -length && *known < length, "a sequence of {} has no position {}", length, *known);
  return *known < 0 ? *known + length : *known;
}

Stack uniform_stack(Var items) {
  const Dims shape(items.shape().begin() + 1, items.shape().end());
  const Var row = opr::dim_values(items.graph(), shape, {1, std::ssize(shape)});
  return {items, opr::broadcast_to(row, {items.shape()[0], std::ssize(shape)}),
          std::vector<bool>(shape.size())};
}

Stack stack_of(const Value& sequence) {
  if (sequence.form.kind == Kind::Stack) {
    if (!has_ragged_axis(sequence.form.is_ragged)) return uniform_stack(sequence.parts[0]);
    return {sequence.parts[0], sequence.parts[1], sequence.form.is_ragged};
  }
  require(!sequence.parts.empty(), "the sequence is empty");
  std::vector<Stack> stacks;
  for (Var item : sequence.parts) stacks.push_back(uniform_stack(opr::unsqueeze(item, {0})));
  return joined(stacks);
}

std::vector<bool> ragged_axes(const Value& sequence) {
  if (sequence.form.kind == Kind::Stack) return sequence.form.is_ragged;
  const Dims& first = sequence.parts[0].shape();
  std::vector<bool> is_ragged(first.size());
  for (Var item : sequence.parts) {
    require_same_rank(first.size(), item.rank());
    for (size_t axis = 0; axis < first.size(); ++axis)
      is_ragged[axis] = is_ragged[axis] || item.shape()[axis] != first[axis];
  }
  return is_ragged;
}

Value joined(const Value& first, const Value& second) {
  Value result = first;
  if (first.form.kind == Kind::List && second.form.kind == Kind::List) {
    result.parts.insert(result.parts.end(), second.parts.begin(), second.parts.end());
  } else if (!second.parts.empty()) {
    result = first.parts.empty() ? second : value_of(joined({stack_of(first), stack_of(second)}));
  }
  result.form.hidden_by = first.form.hidden_by;
  return result;
}

Stack gathered(const Stack& stack, Var positions) {
  return {opr::gather(stack.items, positions), opr::gather(stack.extents, positions), stack.is_ragged};
}

Var item_at(const Value& sequence, Var position, Target& target) {
  if (const std::optional<int64_t> known = position_in_list(sequence, position, target))
    return sequence.parts[*known];
  const Stack stack = stack_of(sequence);
  const Var padded = opr::gather(stack.items, position);
  if (!has_ragged_axis(stack.is_ragged)) return padded;
  const Dims extents = target.extents(opr::gather(stack.extents, position));
  Dims sizes = padded.shape();
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (stack.is_ragged[axis]) sizes[axis] = extents[axis];
  }
  return opr::slice(padded, Dims(sizes.size(), 0), sizes, Shape(sizes.size(), 1));
}

Var concatenated(const Stack& stack, int64_t axis, bool is_new_axis, Target& target) {
  const size_t rank = stack.is_ragged.size();
  axis = normalize_axis(axis, is_new_axis ? rank + 1 : rank);
  Var items = stack.items;
  for (int64_t other : all_axes(rank)) {
    if (stack.is_ragged[other] && (is_new_axis || other != axis)) items = evened(items, stack, other, target);
  }
  items = move_axis(items, 0, axis);
  if (is_new_axis) return items;

  Dims shape = items.shape();
  const Dim longest = shape[axis + 1];
  shape[axis] = shape[axis] * longest;
  shape.erase(shape.begin() + axis + 1);
  const Var padded = opr::reshape(items, shape);
  if (!stack.is_ragged[axis]) return padded;
  Graph& graph = target.graph();
  const Var is_used =
      opr::elemwise(ElemwiseMode::Less, {opr::iota(graph, longest), extents_along(stack, axis)});
  const Vars found = apply<opr::NonZero>({}, {opr::reshape(is_used, {shape[axis]})}).node->outputs();
  return opr::gather(padded, opr::squeeze(opr::truncate(found[0], found[1], graph.new_symbol("joined")), {1}),
                     axis);
}

Var move_axis(Var x, int64_t from, int64_t to) {
  Axes order = all_axes(x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return opr::transpose(x, order);
}

}  // namespace graven::importer
