#include "importer/converter.h"

#include <algorithm>

#include "opr/layout.h"
#include "opr/source.h"

namespace graven::importer {

Var NodeContext::input(size_t index) const {
  require(has_input(index), "input {} is missing", index);
  return inputs_[index];
}

Vars NodeContext::inputs() const {
  for (size_t index = 0; index < std::max<size_t>(inputs_.size(), 1); ++index) input(index);
  return inputs_;
}

Tensor NodeContext::constant(size_t index) const {
  require(input(index).node->foldable, "input {} must be known at compile time; --freeze can make it so",
          index);
  return evaluator_.value_of(input(index));
}

std::optional<Dims> NodeContext::known_dims(size_t index) const {
  constexpr int64_t kMostElements = 1024;
  Var var = input(index);
  if (!is_integer(var.dtype()) || !provably_at_most(product(var.shape()), kMostElements)) return std::nullopt;
  if (var.node->foldable) return to_dims(constant(index).to_vector<int64_t>());
  while (var.node->is<opr::Reshape>()) var = var.node->inputs[0];
  return var.node->is<opr::DimValues>() ? std::optional(var.node->dims) : std::nullopt;
}

Dims NodeContext::dims(size_t index) const {
  std::optional<Dims> known = known_dims(index);
  require(known.has_value(), "input {} decides a shape, but depends on data; --freeze can fix it", index);
  return *std::move(known);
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

void NodeContext::require_all_attributes_read() const {
  for (const auto& [name, value] : node_.attributes)
    require(read_.contains(name), "attribute '{}' is not supported", name);
}

const Converters& converters() {
  static const Converters table = [] {
    Converters all;
    for (const Converters& family : {
             elemwise_converters(),
             linear_converters(),
             normalization_converters(),
             reduce_converters(),
             shape_converters(),
             window_converters(),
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
