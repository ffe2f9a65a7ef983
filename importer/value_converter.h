#pragma once

#include "importer/converter.h"
#include "importer/scope.h"

// Converters of the operators that take or give more than tensors, or that have bodies.
namespace graven::importer {

struct ValueNode {
  // Nothing if it is absent.
  Value input(size_t index) const { return index < inputs.size() ? inputs[index] : Value(); }

  Scope& scope;
  NodeContext& node;  // For its attributes, and the inputs that are tensors.
  const Values& inputs;
};

// Nothing if a body has a gap, which is reported already.
using Results = std::optional<Values>;

struct ValueConverter {
  std::string_view op_type;
  Results (*convert)(const ValueNode& node);
};

using ValueConverters = std::vector<ValueConverter>;

const ValueConverters& value_converters();
const ValueConverter* find_value_converter(std::string_view op_type);

ValueConverters branch_converters();
ValueConverters flex_attention_converters();
ValueConverters loop_converters();
ValueConverters sequence_converters();

// Converts a body for these inputs, into any target at or inside the scope's.
Results convert_body(Scope& scope, const OnnxGraph& body, const Values& inputs, Target& target, Gaps& gaps,
                     const std::string& prefix = {});

}  // namespace graven::importer
