#include "importer/converter.h"

#include <algorithm>

#include "importer/symbolic_values.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/source.h"

namespace graven::importer {

NodeContext::NodeContext(const OnnxNode& node, Vars inputs, int64_t opset, Graph& graph,
                         runtime::Evaluator& evaluator)
    : node_(node), inputs_(std::move(inputs)), opset_(opset), graph_(graph), evaluator_(evaluator) {
  for (Var& input : inputs_) {
    if (!input || input.node->foldable) continue;
    if (std::optional<Dims> values = symbolic_values(input, evaluator_))
      input = opr::dim_values(graph_, *std::move(values), to_shape(input.shape()).value(), input.dtype());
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

Tensor NodeContext::constant(size_t index) const {
  require(
      input(index).node->foldable,
      "input {} must be known at compile time; --freeze can make it so, or --shape if it comes from shapes",
      index);
  return evaluator_.value_of(input(index));
}

std::optional<Dims> NodeContext::known_dims(size_t index) const {
  return is_float(input(index).dtype()) ? std::nullopt : known_dims(input(index));
}

std::optional<Dims> NodeContext::known_dims(Var var) const {
  if (var.node->foldable && is_integer(var.dtype()))
    return to_dims(evaluator_.value_of(var).to_vector<int64_t>());
  return symbolic_extents(var, evaluator_);
}

Dims NodeContext::dims(size_t index) const {
  std::optional<Dims> known = known_dims(index);
  require(known.has_value(),
          "input {} decides a shape, but is not known at compile time; --freeze can fix it, or --shape if it "
          "comes from shapes",
          index);
  return *std::move(known);
}

Dims NodeContext::extents(Var var) const {
  constexpr int64_t kLargest = INT32_MAX;
  require(is_integer(var.dtype()) && var.rank() <= 1, "{} cannot give extents", var.type());
  if (std::optional<Dims> known = known_dims(var)) return *std::move(known);
  const Dim count = product(var.shape());
  require(provably_at_most(count, kMaxRank), "{} cannot give the extents of a tensor of known rank",
          var.type());
  const Var list = opr::reshape(opr::cast(var, DType::Int64), {count});
  // Rows without elements can be counted, yet take no memory.
  const Var rows = opr::constant(graph_, Tensor::filled({DType::Bool, {kLargest, 0}}, 0));
  Dims symbols;
  for (int64_t i = 0; i < count.value(); ++i)
    symbols.push_back(first_rows(rows, opr::reshape(opr::slice_axis(list, 0, i, 1), {})).shape()[0]);
  return symbols;
}

Var NodeContext::first_rows(Var x, Var count) const {
  return opr::truncate(x, count, Dim::symbol(fmt::format("{}#{}", node_.op_type, graph_.nodes().size())));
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

Var NodeContext::scalar(std::string_view name, size_t index, Var like, double fallback) {
  return has_input(index) ? opr::reshape(input(index), {}) : opr::scalar_like(like, real(name, fallback));
}

DType NodeContext::dtype(std::string_view name, DType fallback) {
  const std::optional<int64_t> code = attribute<int64_t>(name);
  return code ? supported(dtype_from_onnx(*code)) : fallback;
}

Var NodeContext::convert_as(std::string_view op_type, Vars inputs, int64_t opset) {
  NodeContext other(node_, std::move(inputs), opset, graph_, evaluator_);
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
