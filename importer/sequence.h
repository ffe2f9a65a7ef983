#pragma once

#include "importer/target.h"
#include "importer/value.h"

namespace graven::importer {

// A sequence whose length, or the position of whose items, depends on the run.
struct Stack {
  Dim length() const { return items.shape()[0]; }

  Var items;    // Along axis 0. Where they differ in an extent, they are padded to the largest.
  Var extents;  // A row for each item.
  std::vector<bool> is_ragged;  // For each axis of the items: whether they may differ in it.
};

Value list_of(Vars items);
Value value_of(const Stack& stack);

// Refuses anything but a sequence, and throws HiddenItemsRead for one with hidden items.
Value whole_sequence(const Value& value);
Dim length_of(const Value& sequence);
// Counted from the front, if the sequence is a List and the position a constant.
std::optional<int64_t> position_in_list(const Value& sequence, Var position, Target& target);

Stack uniform_stack(Var items);
// A List must have an item.
Stack stack_of(const Value& sequence);
// Those that its Stack would have.
std::vector<bool> ragged_axes(const Value& sequence);

// The second must have no hidden items.
Value joined(const Value& first, const Value& second);
// The items at these positions.
Stack gathered(const Stack& stack, Var positions);
Var item_at(const Value& sequence, Var position, Target& target);
// Along an axis of the items, or along a new one.
Var concatenated(const Stack& stack, int64_t axis, bool is_new_axis, Target& target);

// Moves one axis to another place, and keeps the order of the others.
Var move_axis(Var x, int64_t from, int64_t to);

}  // namespace graven::importer
