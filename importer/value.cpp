#include "importer/value.h"

#include <algorithm>

#include "importer/sequence.h"
#include "opr/movement.h"

namespace graven::importer {
namespace {

using Kind = Form::Kind;

bool has_items(const Value& sequence) {
  return !sequence.parts.empty();
}

bool are_alike_lists(const Value& a, const Value& b) {
  return a.form.kind == Kind::List && b.form.kind == Kind::List &&
         std::ranges::equal(a.parts, b.parts, {}, &Var::rank, &Var::rank);
}

Form common_sequence_form(const Value& a, const Value& b) {
  if (a.form.hidden_by != b.form.hidden_by)
    throw HiddenItemsRead{std::max(a.form.hidden_by, b.form.hidden_by)};
  if (are_alike_lists(a, b)) return a.form;
  Form form{Kind::Stack, ragged_axes(has_items(a) ? a : b), false, a.form.hidden_by};
  const std::vector<bool> others = ragged_axes(has_items(b) ? b : a);
  require(others.size() == form.is_ragged.size(), "the items of a sequence have rank {} and {}",
          form.is_ragged.size(), others.size());
  for (size_t axis = 0; axis < others.size(); ++axis)
    form.is_ragged[axis] = form.is_ragged[axis] || others[axis];
  return form;
}

Dims known_or_zero(Dims shape, const Counterpart& other) {
  for (Dim& extent : shape) extent = other.is_known_here(extent) ? extent : 0;
  return shape;
}

Value stand_in(const Counterpart& other, Graph& graph) {
  Value value = other.value.content();
  for (Var& part : value.parts)
    part = opr::filled(graph, part.dtype(), 0, known_or_zero(part.shape(), other));
  return value;
}

Stack empty_stack(const Counterpart& other, Graph& graph) {
  const Var like = other.value.parts[0];
  Dims shape = known_or_zero(like.shape(), other);
  if (other.value.form.kind == Kind::List) shape.insert(shape.begin(), 0);
  shape[0] = 0;
  return uniform_stack(opr::filled(graph, like.dtype(), 0, shape));
}

}  // namespace

Var Value::tensor() const {
  require(!is_sequence() && !form.is_optional, "it is {}, where a tensor is needed",
          is_sequence() ? "a sequence" : "an optional");
  return parts.empty() ? Var() : parts[0];
}

Value Value::content() const {
  Value value = *this;
  if (std::exchange(value.form.is_optional, false)) value.parts.pop_back();
  return value;
}

Form common_form(const Value& a, const Value& b) {
  const bool lacks_a = a.form.kind == Kind::Nothing;
  const bool lacks_b = b.form.kind == Kind::Nothing;
  Form form = lacks_a ? b.form : a.form;
  if (!lacks_a && !lacks_b) {
    require(a.is_sequence() == b.is_sequence(), "a value is a sequence in one place and a tensor in another");
    if (a.is_sequence()) form = common_sequence_form(a.content(), b.content());
  }
  form.is_optional = a.form.is_optional || b.form.is_optional || lacks_a != lacks_b;
  return form;
}

Value in_form(const Form& form, const Value& value, const Counterpart& other, Graph& graph) {
  if (value.form == form) return value;
  const bool is_absent = value.form.kind == Kind::Nothing;
  Value result = is_absent ? stand_in(other, graph) : value.content();
  if (form.kind == Kind::Stack) {
    Stack stack = has_items(result) ? stack_of(result) : empty_stack(other, graph);
    stack.is_ragged = form.is_ragged;
    result = value_of(stack);
  }
  if (form.is_optional)
    result.parts.push_back(value.form.is_optional ? value.parts.back()
                                                  : opr::filled(graph, DType::Bool, is_absent ? 0 : 1));
  result.form = form;
  return result;
}

Vars parts_of(const Values& values) {
  Vars parts;
  for (const Value& value : values) parts.insert(parts.end(), value.parts.begin(), value.parts.end());
  return parts;
}

Values with_parts(Values values, std::span<const Var> parts) {
  auto next = parts.begin();
  for (Value& value : values) {
    for (Var& part : value.parts) part = *next++;
  }
  return values;
}

}  // namespace graven::importer
