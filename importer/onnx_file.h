#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/operator.h"

// An ONNX file as plain structs, so that only the reader sees protobuf.
namespace graven::importer {

// Something in the file that Graven has no form for. It is an error only if the model needs it.
struct Unsupported {
  std::string reason;
};

using Attribute = std::variant<Unsupported, int64_t, double, std::string, Tensor, std::vector<int64_t>,
                               std::vector<double>, std::vector<std::string>>;

using Attributes = std::map<std::string, Attribute, std::less<>>;

struct OnnxGraph;

struct OnnxNode {
  std::string name, op_type;
  std::string domain;                        // Empty for the standard one.
  std::vector<std::string> inputs, outputs;  // An empty name is an absent operand.
  Attributes attributes;
  std::map<std::string, std::string>
      references;  // Attributes that take the value of one of their function's.
  std::map<std::string, std::shared_ptr<const OnnxGraph>> subgraphs;
  std::string overload;  // Tells functions of one name apart.
  std::string rewrites;  // The rules of onnxscript's optimiser that have made it.
};

struct OnnxInput {
  std::string name;
  std::variant<Unsupported, DType> dtype;
  std::optional<Dims> shape;  // Unnamed extents have symbols of their own.
};

struct OnnxOutput {
  std::string name;
  std::optional<size_t> rank;  // If it is declared.
};

struct OnnxGraph {
  std::vector<OnnxNode> nodes;
  std::map<std::string, std::variant<Unsupported, Tensor>> initializers;
  std::vector<OnnxInput> inputs;  // Without those that are initializers.
  std::vector<OnnxOutput> outputs;
};

struct OnnxFunction {
  int64_t opset = 0;
  OnnxGraph body;
  Attributes defaults;
};

struct OnnxModel {
  int64_t opset = 0;
  OnnxGraph graph;
  std::map<std::array<std::string, 3>, OnnxFunction> functions;  // By domain, name and overload.
  std::map<std::string, std::string> metadata;
};

OnnxModel read_onnx(const std::string& path);

// From a TensorProto.DataType.
std::variant<Unsupported, DType> dtype_from_onnx(int64_t code);

}  // namespace graven::importer
