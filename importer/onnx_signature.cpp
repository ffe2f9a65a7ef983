#include "importer/onnx_signature.h"

#include <nlohmann/json.hpp>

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
  return {{"name", value.name()}, {"shape", shape}};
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
  for (const auto& input : model.graph().input()) signature["inputs"].push_back(port(input));
  for (const auto& output : model.graph().output()) signature["outputs"].push_back(port(output));
  return signature.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace graven::importer
