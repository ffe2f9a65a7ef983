#pragma once

#include "importer/converter.h"

// What the converters of ONNX Runtime's operators share.
namespace graven::importer::microsoft {

// Empty if it is absent.
Var optional_input(const NodeContext& node, size_t index);
// x plus the input, if that is present.
Var plus_input(Var x, const NodeContext& node, size_t index);

void refuse_input(const NodeContext& node, size_t index, std::string_view name);
// These operators gain inputs from release to release, without a new version.
void refuse_inputs_after(const NodeContext& node, size_t last);
// For an integer attribute that may have only its default value.
void refuse_unless(NodeContext& node, std::string_view name, int64_t usual);
// Likewise, where that is 0.
void refuse_flag(NodeContext& node, std::string_view name);

int64_t positive_attribute(NodeContext& node, std::string_view name);
// Whether the node's accuracy_level lets x be rounded to 8 bits.
bool may_round_x(NodeContext& node);
// A byte for each code of a constant input whose last axis is packed. Its lines each start at a new byte.
Tensor unpacked(NodeContext& node, size_t index, int64_t bits, const Shape& shape);
// Of attention's scores. It is given unless it is 0.
double score_scale(NodeContext& node, Dim head_size);

// All results of a standard operator with these attributes.
Vars standard_operator(const NodeContext& node, std::string_view op_type, Vars inputs,
                       Attributes attributes = {});

// (a - its zero point) (b - its zero point) * scale in float32, with exact sums. Zero points may be empty.
Var scaled_integer_product(NodeContext& node, Var a, Var b, Var a_zero_point, Var b_zero_point, Var scale);

}  // namespace graven::importer::microsoft
