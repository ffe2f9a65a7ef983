// Imports, optimises, calibrates, dumps, loads and runs mutated ONNX models.
#include <algorithm>
#include <cstring>

#include "base/hash.h"
#include "compiler/compile.h"
#include "fuzz/exercise.h"
#include "importer/converter.h"
#include "importer/graven_onnx.pb.h"

namespace graven::fuzz {
namespace {

namespace proto = onnx_proto;

// Edits that leave the protobuf well formed, which edits to bytes seldom do.
class Mutator {
 public:
  explicit Mutator(std::mt19937_64& random) : random_(random) {}

  void mutate(proto::ModelProto& model) {
    proto::GraphProto& graph = *model.mutable_graph();
    switch (below(12)) {
      case 0: pick(*model.mutable_opset_import()).set_version(7 + below(20)); break;
      case 1:
      case 2:
      case 3: mutate(*pick(*graph.mutable_input()).mutable_type()->mutable_tensor_type()); break;
      case 4:
      case 5:
      case 6:
        if (graph.initializer_size() > 0) return mutate(pick(*graph.mutable_initializer()));
        [[fallthrough]];
      default: mutate(pick(*graph.mutable_node()), graph); break;
    }
  }

 private:
  int below(size_t count) { return static_cast<int>(random_() % count); }

  template <class T>
  T& pick(google::protobuf::RepeatedPtrField<T>& items) {
    return items.empty() ? *items.Add() : items[below(items.size())];
  }

  template <class Field, class T>
  void mutate_list(Field& items, T value) {
    const int choice = below(6);
    if (items.empty() || choice == 0) return items.Add(std::move(value));
    if (choice == 1) return items.RemoveLast();
    items[below(items.size())] = value;
  }

  void mutate(proto::TypeProto::Tensor& type) {
    auto& dims = *type.mutable_shape()->mutable_dim();
    switch (below(8)) {
      case 0: type.set_elem_type(1 + below(11)); break;
      case 1: dims.Add()->set_dim_value(below(4)); break;
      case 2:
        if (!dims.empty()) dims.RemoveLast();
        break;
      case 3: pick(dims).set_dim_param(below(2) == 0 ? "n" : "m"); break;
      default: pick(dims).set_dim_value(awkward_integer(random_)); break;
    }
  }

  // The seeds hold their values as raw bytes.
  void mutate(proto::TensorProto& tensor) {
    std::string& bytes = *tensor.mutable_raw_data();
    const auto dtype = importer::dtype_from_onnx(tensor.data_type());
    const size_t width = std::holds_alternative<DType>(dtype) ? size_of(std::get<DType>(dtype)) : 4;
    if (below(4) == 0) {
      const int count = below(6);
      tensor.clear_dims();
      if (count != 1 || below(2) == 0) tensor.add_dims(count);
      bytes.resize(count * width);
    }
    if (bytes.size() < width) return;
    const int64_t integer = awkward_integer(random_);
    const auto real = static_cast<float>(awkward_real(random_));
    const bool is_real = tensor.data_type() == proto::TensorProto::FLOAT;
    std::memcpy(&bytes[below(bytes.size() / width) * width],
                is_real ? &real : static_cast<const void*>(&integer), width);
  }

  void mutate(proto::AttributeProto& attribute) {
    attribute.set_i(awkward_integer(random_));
    attribute.set_f(static_cast<float>(awkward_real(random_)));
    if (attribute.has_g()) mutate(pick(*attribute.mutable_g()->mutable_node()), *attribute.mutable_g());
    if (attribute.has_t()) mutate(*attribute.mutable_t());
    if (attribute.type() == proto::AttributeProto::INTS)
      mutate_list(*attribute.mutable_ints(), attribute.i());
    if (attribute.floats_size() > 0) mutate_list(*attribute.mutable_floats(), attribute.f());
    if (attribute.strings_size() > 0) mutate_list(*attribute.mutable_strings(), std::string("Relu"));
  }

  void mutate(proto::NodeProto& node, proto::GraphProto& graph) {
    const importer::Converters& known = importer::converters();
    switch (below(8)) {
      case 0: node.set_op_type(std::string(known[below(known.size())].op_type)); break;
      case 1:
        mutate_list(*node.mutable_input(), below(3) == 0 ? "" : pick(*graph.mutable_input()).name());
        break;
      case 3: mutate_list(*node.mutable_input(), pick(*pick(*graph.mutable_node()).mutable_output())); break;
      case 2:
        if (node.attribute_size() > 0)
          node.mutable_attribute()->DeleteSubrange(below(node.attribute_size()), 1);
        break;
      default:
        if (node.attribute_size() > 0) mutate(pick(*node.mutable_attribute()));
        break;
    }
  }

  std::mt19937_64& random_;
};

// Calibration runs the model under no memory limit, and for as long as it takes.
bool is_small(const Graph& graph) {
  constexpr int64_t kMostElements = 1 << 16;
  return std::ranges::all_of(graph.nodes(), [](const Node& node) {
    return node.bodies.empty() && std::ranges::all_of(node.output_types, [](const TensorType& type) {
             return provably_at_most(product(type.shape), kMostElements);
           });
  });
}

compiler::CompileOptions options_for(const Graph& graph, uint64_t seed) {
  if (seed % 8 == 0) return {.precision = "fp16"};
  if (seed % 8 > 2 || !is_small(graph)) return {};
  const Tensors inputs = tame_inputs(graph);
  compiler::Sample::Values values;
  for (Var input : graph.inputs()) values.emplace(input.node->name(), inputs[values.size()]);
  return {.precision = "int8",
          .calibration = {.samples = compiler::Samples{{"tame", [values] { return values; }}},
                          .percentile = seed % 8 == 1 ? 100.0 : 90.0}};
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  std::mt19937_64 random(seed);
  proto::ModelProto model;
  if (random() % 5 != 0 && model.ParseFromArray(data, static_cast<int>(size))) {
    for (uint64_t edits = 1 + random() % 2; edits > 0; --edits) Mutator(random).mutate(model);
    if (model.SerializeToArray(data, static_cast<int>(capacity))) return model.ByteSizeLong();
  }
  return LLVMFuzzerMutate(data, size, capacity);
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const uint64_t seed = checksum(std::as_bytes(std::span(data, size)));
  try {
    const GraphPtr imported = importer::import_onnx(as_file(data, size));
    const GraphPtr graph = compiler::optimize(imported, options_for(*imported, seed));
    exercise(serialization::load(serialization::dump({graph})), seed);
  } catch (const Error&) {
    // Refused.
  }
  return 0;
}

}  // namespace graven::fuzz
