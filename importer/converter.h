#pragma once

#include <set>

#include "graph/graph.h"
#include "importer/onnx_file.h"
#include "importer/target.h"

namespace graven::importer {

inline constexpr int64_t kOldestOpset = 7;
inline constexpr int64_t kNewestOpset = 29;

template <class T>
const T& supported(const std::variant<Unsupported, T>& value) {
  if (const auto* unsupported = std::get_if<Unsupported>(&value)) fail("{}", unsupported->reason);
  return std::get<T>(value);
}

class NodeContext;
using Convert = Vars (*)(NodeContext& node);

// One ONNX node, as its converter sees it.
class NodeContext {
 public:
  // Inputs that are computed from shapes alone are replaced by their values.
  NodeContext(const OnnxNode& node, Vars inputs, int64_t opset, Target& target);

  int64_t opset() const { return opset_; }
  Graph& graph() const { return target_.graph(); }
  Target& target() const { return target_; }
  const OnnxNode& source() const { return node_; }

  bool has_input(size_t index) const { return index < inputs_.size() && inputs_[index]; }
  Var input(size_t index) const;
  // All of them; none may be absent.
  Vars inputs() const;
  size_t output_count() const { return node_.outputs.size(); }
  bool wants_output(size_t index) const {
    return index < node_.outputs.size() && !node_.outputs[index].empty();
  }

  // The value of an input that must be known at compile time.
  Tensor constant(size_t index) const;
  // The elements of an integer input, which may be symbolic; empty if they depend on data.
  std::optional<Dims> known_dims(size_t index) const;
  std::optional<Dims> known_dims(Var var) const { return target_.known_dims(var); }
  Dims dims(size_t index) const;
  // Likewise for elements that are never negative. Those that depend on data become new symbols.
  Dims extents(size_t index) const { return extents(input(index)); }
  Dims extents(Var var) const { return target_.extents(var); }
  // The first `count` rows of x, their number being a new symbol.
  Var first_rows(Var x, Var count) const;

  // T is one of the alternatives of Attribute.
  template <class T>
  std::optional<T> attribute(std::string_view name) {
    const Attribute* found = read_attribute(name);
    if (found == nullptr) return std::nullopt;
    require(std::holds_alternative<T>(*found), "attribute '{}' has the wrong kind", name);
    return std::get<T>(*found);
  }
  template <class T>
  T required(std::string_view name) {
    std::optional<T> value = attribute<T>(name);
    require(value.has_value(), "attribute '{}' is missing", name);
    return *std::move(value);
  }
  int64_t integer(std::string_view name, int64_t fallback) {
    return attribute<int64_t>(name).value_or(fallback);
  }
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback ? 1 : 0) != 0; }
  double real(std::string_view name, double fallback) { return attribute<double>(name).value_or(fallback); }
  std::string text(std::string_view name, const char* fallback) {
    return attribute<std::string>(name).value_or(fallback);
  }
  Shape integers(std::string_view name) { return attribute<Shape>(name).value_or(Shape()); }
  // A list that newer opsets moved from an attribute to an input.
  std::optional<Shape> integers_or_input(std::string_view name, size_t index);
  // Likewise as an int64 vector, which may depend on data.
  Var list(std::string_view name, size_t index);
  // Likewise for a number, of the dtype of `like`.
  Var scalar(std::string_view name, size_t index, Var like, double fallback);
  DType dtype(std::string_view name, DType fallback);
  // What a text attribute stands for. The first option is the default.
  template <class T>
  T choice(std::string_view name, std::initializer_list<std::pair<const char*, T>> options) {
    const std::string given = text(name, options.begin()->first);
    for (const auto& [spelling, meaning] : options) {
      if (given == spelling) return meaning;
    }
    fail("{} '{}' is not supported", name, given);
  }
  const OnnxGraph& subgraph(const std::string& name) const;
  // For an attribute that cannot change the result.
  void ignore(std::string_view name) { read_.emplace(name); }

  // The result of another operator, with this node's attributes, on other inputs.
  Var convert_as(std::string_view op_type, Vars inputs, int64_t opset = kNewestOpset);
  // If the first input is a 16-bit float, `convert` sees float32 inputs, and only its results are rounded.
  Vars convert_in_float32(Convert convert);

  // An attribute that no converter read may change the meaning, so it is refused.
  void require_all_attributes_read() const;

 private:
  const Attribute* read_attribute(std::string_view name);
  [[noreturn]] void refuse_unknown(size_t index) const;

  const OnnxNode& node_;
  Vars inputs_;
  int64_t opset_;
  Target& target_;
  std::set<std::string, std::less<>> read_;
};

// For an operator that is spelled out in steps, between which float16 would overflow, vanish or cancel.
template <Convert kConvert>
Vars in_float32(NodeContext& node) {
  return node.convert_in_float32(kConvert);
}
// bfloat16 too. Any other dtype stays.
Var float16_to_float32(Var x);

// Counted from the front. One that is listed twice is refused.
Axes distinct_axes(Axes axes, size_t rank);
// A vector with an element for each axis: the given values at `axes`, which come from data, and else `fill`.
Var for_every_axis(Var values, Var axes, size_t rank, double fill);
// 0 to extent - 1, shaped to broadcast along one axis of a tensor of the given rank.
Var positions_along(Graph& graph, Dim extent, int64_t axis, size_t rank, DType dtype = DType::Int64);

struct Converter {
  std::string_view op_type;  // Outside the standard domain, as DOMAIN.NAME.
  Convert convert;
};

using Converters = std::vector<Converter>;

// In alphabetical order.
const Converters& converters();
const Converter* find_converter(std::string_view op_type);

// The families, a file each in converters/.
Converters attention_converters();
Converters einsum_converters();
Converters elemwise_converters();
Converters generator_converters();
Converters indexing_converters();
Converters linear_algebra_converters();
Converters linear_converters();
Converters loss_converters();
Converters movement_converters();
Converters normalization_converters();
Converters packing_converters();
Converters qlinear_converters();
Converters quantization_converters();
Converters random_converters();
Converters recurrent_converters();
Converters reduce_converters();
Converters sampling_converters();
Converters scan_converters();
Converters selection_converters();
Converters shape_converters();
Converters signal_converters();
Converters unique_converters();
Converters slice_converters();
Converters window_converters();

}  // namespace graven::importer
