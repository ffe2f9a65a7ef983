#include "importer/onnx_signature.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "importer/graven_onnx.pb.h"

namespace graven::importer {
namespace {

using Json = nlohmann::json;

Json port(const onnx_proto::ValueInfoProto& value) {
  const auto& type = value.type().tensor_type();
  Json shape = type.has_shape() ? Json::array() : Json();
  for (const auto& dim : type.shape().dim()) {
    if (dim.has_dim_value() && dim.dim_value() >= 0) {
      shape.push_back(dim.dim_value());
    } else {
      shape.push_back(dim.dim_param().empty() ? Json() : Json(dim.dim_param()));
    }
  }
  return {{"name", value.name()}, {"type", type.elem_type()}, {"shape", shape}};
}

// The shapes that the branches declare, if an If gives this tensor.
std::vector<Json> shapes_in_branches(const onnx_proto::GraphProto& graph, const std::string& name) {
  std::vector<Json> shapes;
  for (const auto& node : graph.node()) {
    const auto place = static_cast<int>(std::ranges::find(node.output(), name) - node.output().begin());
    if (node.op_type() != "If" || place == node.output_size()) continue;
    for (const auto& branch : node.attribute()) {
      if (place < branch.g().output_size()) shapes.push_back(port(branch.g().output(place))["shape"]);
    }
  }
  return shapes;
}

Json output_port(const onnx_proto::GraphProto& graph, const onnx_proto::ValueInfoProto& value) {
  Json result = port(value);
  Json& shape = result["shape"];
  const std::vector<Json> branches = shapes_in_branches(graph, value.name());
  if (branches.size() != 2 || branches[0].size() != shape.size() || branches[1].size() != shape.size())
    return result;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis].is_null() && branches[0][axis] == branches[1][axis]) shape[axis] = branches[0][axis];
  }
  return result;
}

Json meta(const onnx_proto::ModelProto& model) {
  Json custom = Json::object();
  for (const auto& entry : model.metadata_props()) custom[entry.key()] = entry.value();
  return {{"producer_name", model.producer_name()},
          {"graph_name", model.graph().name()},
          {"domain", model.domain()},
          {"description", model.doc_string()},
          {"graph_description", model.graph().doc_string()},
          {"version", model.has_model_version() ? model.model_version() : INT64_MAX},
          {"custom_metadata_map", custom}};
}

}  // namespace

std::string onnx_signature(const std::string& path) {
  const FileContents file = FileContents::read(path);
  onnx_proto::ModelProto model;
  require(file.bytes().size() < INT32_MAX &&
              model.ParseFromArray(file.bytes().data(), static_cast<int>(file.bytes().size())),
          "'{}' is not an ONNX model", path);
  Json signature{{"inputs", Json::array()}, {"outputs", Json::array()}, {"meta", meta(model)}};
  std::set<std::string> weights;
  for (const auto& weight : model.graph().initializer()) weights.insert(weight.name());
  for (const auto& input : model.graph().input()) {
    if (!weights.contains(input.name())) signature["inputs"].push_back(port(input));
  }
  for (const auto& output : model.graph().output())
    signature["outputs"].push_back(output_port(model.graph(), output));
  return signature.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace graven::importer
