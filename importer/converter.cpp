#include "importer/converter.h"

#include <algorithm>

#include "importer/converters/microsoft/family.h"
#include "importer/converters/ml/family.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/source.h"

namespace graven::importer {

NodeContext::NodeContext(const OnnxNode& node, Vars inputs, int64_t opset, Target& target)
    : node_(node), inputs_(std::move(inputs)), opset_(opset), target_(target) {
  for (Var& input : inputs_) {
    if (input) input = target.simplified(input);
  }
}

Var NodeContext::input(size_t index) const {
  require(has_input(index), "input {} is missing", index);
  return inputs_[index];
}

Vars NodeContext::inputs() const {
  for (size_t index = 0; index < std::max<size_t>(inputs_.size(), 1); ++index) input(index);
  return inputs_;
}

void NodeContext::refuse_unknown(size_t index) const {
  const std::string name = index < node_.inputs.size() ? node_.inputs[index] : "";
  fail("input {} ('{}') must be known at compile time; {}", index, name, target_.why_unknown(input(index)));
}

Tensor NodeContext::constant(size_t index) const {
  if (!input(index).node->foldable) refuse_unknown(index);
  return target_.evaluator().value_of(input(index));
}

std::optional<Dims> NodeContext::known_dims(size_t index) const {
  return is_float(input(index).dtype()) ? std::nullopt : known_dims(input(index));
}

Dims NodeContext::dims(size_t index) const {
  std::optional<Dims> known = known_dims(index);
  if (!known) refuse_unknown(index);
  return *std::move(known);
}

Var NodeContext::first_rows(Var x, Var count) const {
  return opr::truncate(x, count, graph().new_symbol(node_.op_type));
}

const OnnxGraph& NodeContext::subgraph(const std::string& name) const {
  require(node_.subgraphs.contains(name), "attribute '{}' is missing", name);
  return *node_.subgraphs.at(name);
}

const Attribute* NodeContext::read_attribute(std::string_view name) {
  const auto found = node_.attributes.find(name);
  if (found == node_.attributes.end()) return nullptr;
  ignore(name);
  if (const auto* unsupported = std::get_if<Unsupported>(&found->second)) {
    fail("attribute '{}': {}", name, unsupported->reason);
  }
  return &found->second;
}

std::optional<Shape> NodeContext::integers_or_input(std::string_view name, size_t index) {
  return has_input(index) ? constant(index).to_vector<int64_t>() : attribute<Shape>(name);
}

Var NodeContext::list(std::string_view name, size_t index) {
  if (!has_input(index)) {
    const auto values = required<Shape>(name);
    return opr::constant(graph(), Tensor::of({std::ssize(values)}, values));
  }
  require(is_integer(input(index).dtype()), "input {} is {}, but must hold integers", index,
          input(index).type());
  return opr::reshape(opr::cast(input(index), DType::Int64), {product(input(index).shape())});
}

Var NodeContext::scalar(std::string_view name, size_t index, Var like, double fallback) {
  return has_input(index) ? opr::reshape(input(index), {}) : opr::scalar_like(like, real(name, fallback));
}

DType NodeContext::dtype(std::string_view name, DType fallback) {
  const std::optional<int64_t> code = attribute<int64_t>(name);
  return code ? supported(dtype_from_onnx(*code)) : fallback;
}

Var NodeContext::convert_as(std::string_view op_type, Vars inputs, int64_t opset) {
  NodeContext other(node_, std::move(inputs), opset, target_);
  const Var result = find_converter(op_type)->convert(other).front();
  read_.merge(other.read_);
  return result;
}

Vars NodeContext::convert_in_float32(Convert convert) {
  const DType narrow = input(0).dtype();
  if (!is_narrow_float(narrow)) return convert(*this);
  for (Var& operand : inputs_) {
    if (operand) operand = float16_to_float32(operand);
  }
  Vars results = convert(*this);
  for (Var& result : results) {
    if (result && result.dtype() == DType::Float32) result = opr::cast(result, narrow);
  }
  return results;
}

void NodeContext::require_all_attributes_read() const {
  for (const auto& [name, value] : node_.attributes)
    require(read_.contains(name), "attribute '{}' is not supported", name);
}

Var float16_to_float32(Var x) {
  return is_narrow_float(x.dtype()) ? opr::cast(x, DType::Float32) : x;
}

Axes distinct_axes(Axes axes, size_t rank) {
  for (int64_t& axis : axes) axis = normalize_axis(axis, rank);
  for (int64_t axis : axes) require(std::ranges::count(axes, axis) == 1, "axis {} is listed twice", axis);
  return axes;
}

Var for_every_axis(Var values, Var axes, size_t rank, double fill) {
  const Var defaults = opr::filled(values.graph(), values.dtype(), fill, {static_cast<int64_t>(rank)});
  return apply<opr::ScatterElements>({}, {defaults, axes, values});
}

Var positions_along(Graph& graph, Dim extent, int64_t axis, size_t rank, DType dtype) {
  Dims shape(rank, 1);
  shape[normalize_axis(axis, rank)] = extent;
  return opr::reshape(opr::iota(graph, extent, dtype), shape);
}

const Converters& converters() {
  static const Converters table = [] {
    Converters all;
    for (const Converters& family : {
             // clang-format off
             attention_converters(),
             einsum_converters(),
             elemwise_converters(),
             generator_converters(),
             indexing_converters(),
             linear_algebra_converters(),
             linear_converters(),
             loss_converters(),
             microsoft::attention_converters(),
             microsoft::block_quantized_converters(),
             microsoft::decoder_converters(),
             microsoft::diffusion_converters(),
             microsoft::dynamic_quantization_converters(),
             microsoft::expert_converters(),
             microsoft::fused_converters(),
             microsoft::linear_attention_converters(),
             microsoft::normalization_converters(),
             microsoft::rotary_converters(),
             ml::feature_converters(),
             ml::linear_converters(),
             ml::tree_converters(),
             movement_converters(),
             normalization_converters(),
             packing_converters(),
             qlinear_converters(),
             quantization_converters(),
             random_converters(),
             recurrent_converters(),
             reduce_converters(),
             sampling_converters(),
             scan_converters(),
             selection_converters(),
             shape_converters(),
             signal_converters(),
             unique_converters(),
             slice_converters(),
             window_converters(),
             // clang-format on
         }) {
      all.insert(all.end(), family.begin(), family.end());
    }
    std::ranges::sort(all, {}, &Converter::op_type);
    return all;
  }();
  return table;
}

const Converter* find_converter(std::string_view op_type) {
  const auto found = std::ranges::lower_bound(converters(), op_type, {}, &Converter::op_type);
  return found != converters().end() && found->op_type == op_type ? &*found : nullptr;
}

}  // namespace graven::importer
