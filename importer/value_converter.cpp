#include "importer/value_converter.h"

#include <algorithm>

namespace graven::importer {

const ValueConverters& value_converters() {
  static const ValueConverters table = [] {
    ValueConverters all;
    for (const ValueConverters& family :
         {branch_converters(), flex_attention_converters(), loop_converters(), sequence_converters()})
      all.insert(all.end(), family.begin(), family.end());
    return all;
  }();
  return table;
}

const ValueConverter* find_value_converter(std::string_view op_type) {
  const auto found = std::ranges::find(value_converters(), op_type, &ValueConverter::op_type);
  return found == value_converters().end() ? nullptr : &*found;
}

Results convert_body(Scope& scope, const OnnxGraph& body, const Values& inputs, Target& target, Gaps& gaps,
                     const std::string& prefix) {
  require(body.inputs.size() == inputs.size(), "its body takes {} inputs, not {}", body.inputs.size(),
          inputs.size());
  Scope inner = scope.inside(body, target, gaps, prefix);
  for (size_t index = 0; index < inputs.size(); ++index) inner.define(body.inputs[index].name, inputs[index]);
  try {
    return inner.convert();
  } catch (const Divergence& divergence) {
    // Only in the same graph can the nodes after this one still settle it.
    if (&target == &scope.target()) throw;
    fail("{}", divergence.description);
  }
}

}  // namespace graven::importer
