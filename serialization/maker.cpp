#include "serialization/maker.h"
#include "serialization/vocabulary.h"

namespace graven::serialization {

Maker Maker::find(const opr::OperatorTable& operators, std::string_view name, size_t input_count) {
  const OperatorType* type = operators.find(name);
  require(type != nullptr, "unknown operator '{}'", name);
  if (!type->input_counts.contains(input_count)) {
    fail("{} has no maker for {} inputs; it takes {}", name, input_count, to_string(type->input_counts));
  }
  return Maker(*type);
}

const Node& Maker::make(Graph& graph, std::string_view param_bytes, NodeSpec spec) const {
  spec.type = &type_;
  with_context([&] { return describe(spec); },
               [&] {
                 spec.param = type_.load_param(param_bytes);
                 require_known_fields(type_, param_bytes);
               });
  return graph.add(std::move(spec));
}

}  // namespace graven::serialization
