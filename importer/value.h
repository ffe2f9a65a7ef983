#pragma once

#include "base/function_ref.h"
#include "graph/graph.h"

// What a name in an ONNX graph stands for. Graven's graphs have tensors alone, so a sequence or an optional
// is spelled as several.
namespace graven::importer {

struct Form {
  enum class Kind : uint8_t {
    Nothing,  // An absent operand, or an empty optional.
    Tensor,
    List,   // A sequence of known length, with a part for each item.
    Stack,  // Any other sequence: see sequence.h.
  };

  bool operator==(const Form&) const = default;

  Kind kind = Kind::Nothing;
  std::vector<bool> is_ragged;  // Of a Stack, for each axis of its items.
  bool is_optional = false;     // Whether data decides if it is there. A last part, a bool, then says so.
  // Unless this is 0, the sequence begins with items that the loop of this number keeps to itself.
  size_t hidden_by = 0;
};

struct Value {
  Value() = default;
  Value(Var tensor)
      : form{tensor ? Form::Kind::Tensor : Form::Kind::Nothing}, parts(tensor ? 1 : 0, tensor) {}
  Value(Form own_form, Vars own_parts) : form(std::move(own_form)), parts(std::move(own_parts)) {}

  bool is_sequence() const { return form.kind == Form::Kind::List || form.kind == Form::Kind::Stack; }
  // An empty Var for nothing. Refuses a sequence or an optional.
  Var tensor() const;
  // What an optional holds, if it holds anything.
  Value content() const;

  Form form;
  Vars parts;
};

using Values = std::vector<Value>;

// Thrown where the hidden items of a sequence are needed. Their loop then carries them in the open.
struct HiddenItemsRead {
  size_t loop;
};

// One that both can take, so that they can be the results of two branches, or of two iterations.
Form common_form(const Value& a, const Value& b);

// Parts that `value` lacks are empty, or zeros, and of the types of the other's. Of the other's extents, only
// those that are known here are used.
struct Counterpart {
  const Value& value;
  FunctionRef<bool(Dim)> is_known_here;
};
Value in_form(const Form& form, const Value& value, const Counterpart& other, Graph& graph);

Vars parts_of(const Values& values);
// Values of the same forms, from the first of these parts.
Values with_parts(Values values, std::span<const Var> parts);

}  // namespace graven::importer
