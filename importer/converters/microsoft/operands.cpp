#include "importer/converters/microsoft/operands.h"

#include <cmath>

#include "importer/packed_codes.h"
#include "opr/elemwise.h"
#include "opr/layout.h"

namespace graven::importer::microsoft {

Var optional_input(const NodeContext& node, size_t index) {
  return node.has_input(index) ? node.input(index) : Var();
}

Var plus_input(Var x, const NodeContext& node, size_t index) {
  return node.has_input(index) ? x + node.input(index) : x;
}

void refuse_input(const NodeContext& node, size_t index, std::string_view name) {
  require(!node.has_input(index), "input '{}' is not supported", name);
}

void refuse_inputs_after(const NodeContext& node, size_t last) {
  for (size_t index = last + 1; index < node.source().inputs.size(); ++index)
    require(!node.has_input(index), "input {} is not supported", index);
}

void refuse_unless(NodeContext& node, std::string_view name, int64_t usual) {
  require(node.integer(name, usual) == usual, "attribute '{}' is not supported, unless it is {}", name,
          usual);
}

void refuse_flag(NodeContext& node, std::string_view name) {
  refuse_unless(node, name, 0);
}

int64_t positive_attribute(NodeContext& node, std::string_view name) {
  const auto value = node.required<int64_t>(name);
  require(value > 0 && value <= INT32_MAX, "{} is {}", name, value);
  return value;
}

bool may_round_x(NodeContext& node) {
  constexpr int64_t kInt8Level = 4;
  return node.integer("accuracy_level", 0) == kInt8Level;
}

Tensor unpacked(NodeContext& node, size_t index, int64_t bits, const Shape& shape) {
  const Tensor packed = node.constant(index);
  require(packed.dtype() == DType::UInt8, "input {} is {}, but must be uint8", index, packed.dtype());
  const int64_t lines = element_count(std::span(shape).first(shape.size() - 1));
  return with_context([&] { return fmt::format("input {}", index); },
                      [&] { return unpack_codes(packed.bytes(), bits, {DType::UInt8, shape}, lines); });
}

double score_scale(NodeContext& node, Dim head_size) {
  const double given = node.real("scale", 0);
  if (given != 0) return given;
  require(head_size.is_constant(), "without a scale, the size of a head must be fixed, but it is {}",
          head_size);
  return 1 / std::sqrt(head_size.value());
}

Vars standard_operator(const NodeContext& node, std::string_view op_type, Vars inputs,
                       Attributes attributes) {
  const OnnxNode standard{.op_type = std::string(op_type), .attributes = std::move(attributes)};
  NodeContext context(standard, std::move(inputs), kNewestOpset, node.target());
  Vars results = find_converter(op_type)->convert(context);
  context.require_all_attributes_read();
  return results;
}

Var scaled_integer_product(NodeContext& node, Var a, Var b, Var a_zero_point, Var b_zero_point, Var scale) {
  const Var sums = node.convert_as("MatMulInteger", {a, b, a_zero_point, b_zero_point});
  return opr::cast(sums, DType::Float32) * scale;
}

}  // namespace graven::importer::microsoft
