#include "importer/onnx_file.h"

#include <charconv>
#include <filesystem>

#include "base/file.h"
#include "importer/external_data.h"
#include "importer/file_kinds.h"
#include "importer/graven_onnx.pb.h"
#include "importer/narrow_weights.h"
#include "importer/packed_codes.h"

namespace graven::importer {
namespace {

namespace proto = onnx_proto;
namespace fs = std::filesystem;

bool is_standard(const std::string& domain) {
  return domain.empty() || domain == "ai.onnx";
}

// A domain that is imported twice binds to its highest version.
template <class Opsets>
int64_t standard_opset(const Opsets& opsets, int64_t fallback) {
  std::vector<int64_t> versions;
  for (const proto::OperatorSetIdProto& opset : opsets) {
    if (is_standard(opset.domain())) versions.push_back(opset.version());
  }
  return versions.empty() ? fallback : std::ranges::max(versions);
}

// Tools write these for an extent that they know nothing about, so two of them need not be equal.
bool is_placeholder(const std::string& name) {
  return name.empty() || name == "?" || name == "-1" || name == "None";
}

uint64_t parse_count(const std::string& text) {
  uint64_t count = 0;
  const char* end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, count);
  require(error == std::errc() && rest == end, "its offset or length '{}' is not a number", text);
  return count;
}

class Reader {
 public:
  explicit Reader(const std::string& path) : path_(fs::absolute(path)) {
    const FileContents file = FileContents::read(path);
    require(!file.bytes().empty(), "'{}' is empty", path);
    const bool parsed = file.bytes().size() < INT32_MAX &&
                        model_->ParseFromArray(file.bytes().data(), static_cast<int>(file.bytes().size()));
    if (parsed && model_->has_graph() && model_->opset_import_size() > 0) return;
    const std::string_view kind = kind_of_file(file.text());
    require(kind.empty(), "'{}' is not an ONNX model: it is {}", path, kind);
    require(file.bytes().size() < INT32_MAX, "'{}' exceeds ONNX's limit of 2 GB; save it with external data",
            path);
    fail("'{}' is not an ONNX model, or is cut short", path);
  }

  OnnxModel read() {
    OnnxModel model{standard_opset(model_->opset_import(), 0), read_graph(model_->graph())};
    for (const proto::FunctionProto& function : model_->functions()) {
      const std::string domain = is_standard(function.domain()) ? "" : function.domain();
      model.functions[{domain, function.name(), function.overload()}] = read_function(function, model.opset);
    }
    const std::string& version = model_->producer_version();
    if (!model_->producer_name().empty())
      model.metadata["producer"] = model_->producer_name() + (version.empty() ? "" : " " + version);
    if (!model_->doc_string().empty()) model.metadata["description"] = model_->doc_string();
    for (const proto::StringStringEntryProto& entry : model_->metadata_props())
      model.metadata[entry.key()] = entry.value();
    return model;
  }

 private:
  // Shares the bytes with their owner if they are aligned.
  static Tensor view_or_copy(const TensorDesc& desc, Bytes bytes, const std::shared_ptr<const void>& owner) {
    if (bytes.size() != desc.bytes() || desc.dtype == DType::Bool ||
        reinterpret_cast<uintptr_t>(bytes.data()) % size_of(desc.dtype) != 0) {
      return Tensor::copy_of(desc, bytes);
    }
    return {desc, std::shared_ptr<const std::byte>(owner, bytes.data())};
  }

  Tensor read_external(const proto::TensorProto& tensor, const TensorDesc& desc) {
    fs::path location;
    uint64_t offset = 0;
    for (const proto::StringStringEntryProto& entry : tensor.external_data()) {
      const std::string& text = entry.value();
      if (entry.key() == "location") location = fs::path(text).lexically_normal();
      if (entry.key() == "offset") offset = parse_count(text);
      if (entry.key() == "length") {
        require(parse_count(text) == desc.bytes(), "it is {}, but its external data has {} bytes", desc,
                text);
      }
    }
    require(!location.empty() && location.is_relative() && *location.begin() != "..",
            "its external data '{}' lies outside the model's folder", location.string());
    auto& file = external_files_[location];
    if (!file) {
      const fs::path path = path_.parent_path() / location;
      require(stays_with(path_, path), "its external data '{}' is a link that leaves the model's folder",
              location.string());
      with_context([] { return "its external data file is missing"; },
                   [&] { file = std::make_shared<const FileContents>(FileContents::snapshot(path)); });
    }
    require(!is_lfs_pointer(file->text()), "its external data file '{}' is {}", location.string(),
            kind_of_file(file->text()));
    const Bytes bytes = file->bytes();
    require(offset <= bytes.size() && desc.bytes() <= bytes.size() - offset,
            "its external data file '{}' is cut short", location.string());
    return view_or_copy(desc, bytes.subspan(offset, desc.bytes()), file);
  }

  template <class Field>
  static Tensor from_field(const TensorDesc& desc, const Field& values) {
    require(values.size() == desc.count(), "it is {}, but has {} values", desc, values.size());
    return Tensor::build(desc, [&](void* data) {
      visit(desc.dtype, [&]<class T>(T) {
        std::ranges::transform(values, static_cast<T*>(data), [](auto value) {
          // A 16-bit float is stored as its bits.
          if constexpr (std::is_class_v<T>) return std::bit_cast<T>(static_cast<uint16_t>(value));
          return convert<T>(value);
        });
      });
    });
  }

  Tensor read_values(const proto::TensorProto& tensor, const TensorDesc& desc) {
    if (tensor.data_location() == proto::TensorProto::EXTERNAL) return read_external(tensor, desc);
    if (tensor.has_raw_data()) return view_or_copy(desc, std::as_bytes(std::span(tensor.raw_data())), model_);
    switch (desc.dtype) {
      case DType::Float32: return from_field(desc, tensor.float_data());
      case DType::Float64: return from_field(desc, tensor.double_data());
      case DType::Int64: return from_field(desc, tensor.int64_data());
      case DType::UInt32:
      case DType::UInt64: return from_field(desc, tensor.uint64_data());
      default: return from_field(desc, tensor.int32_data());
    }
  }

  template <class Result>
  Result read_tensor(const proto::TensorProto& tensor) {
    const auto dtype = dtype_from_onnx(tensor.data_type());
    if (const auto* unsupported = std::get_if<Unsupported>(&dtype)) return *unsupported;
    const TensorDesc desc{std::get<DType>(dtype), {tensor.dims().begin(), tensor.dims().end()}};
    return with_context([&] { return fmt::format("weight '{}'", tensor.name()); },
                        [&] { return read_values(tensor, desc); });
  }

  std::optional<NarrowWeight> read_narrow_weight(const proto::TensorProto& tensor) {
    using Type = proto::TensorProto;
    const int type = tensor.data_type();
    const bool has_four_bits = type == Type::INT4 || type == Type::UINT4;
    if (!has_four_bits && type != Type::INT2 && type != Type::UINT2) return std::nullopt;
    const int64_t bits = has_four_bits ? 4 : 2;
    const TensorDesc codes{type == Type::INT4 || type == Type::INT2 ? DType::Int8 : DType::UInt8,
                           {tensor.dims().begin(), tensor.dims().end()}};
    return with_context([&] { return fmt::format("weight '{}'", tensor.name()); },
                        [&] {
                          const Tensor packed =
                              read_values(tensor, {DType::UInt8, {ceil_div(codes.count(), 8 / bits)}});
                          return NarrowWeight{unpack_codes(packed.bytes(), bits, codes, 1), bits};
                        });
  }

  Attribute read_attribute(const proto::AttributeProto& attribute) {
    using Kind = proto::AttributeProto;
    switch (attribute.type()) {
      case Kind::INT: return attribute.i();
      case Kind::FLOAT: return double{attribute.f()};
      case Kind::STRING: return attribute.s();
      case Kind::TENSOR: return read_tensor<Attribute>(attribute.t());
      case Kind::INTS: return std::vector<int64_t>(attribute.ints().begin(), attribute.ints().end());
      case Kind::FLOATS: return std::vector<double>(attribute.floats().begin(), attribute.floats().end());
      case Kind::STRINGS:
        return std::vector<std::string>(attribute.strings().begin(), attribute.strings().end());
      default:
        return Unsupported{"attributes of kind " + Kind::AttributeType_Name(attribute.type()) +
                           " are not supported"};
    }
  }

  OnnxNode read_node(const proto::NodeProto& node) {
    OnnxNode result{.name = node.name(),
                    .op_type = node.op_type(),
                    .domain = is_standard(node.domain()) ? "" : node.domain(),
                    .inputs = {node.input().begin(), node.input().end()},
                    .outputs = {node.output().begin(), node.output().end()},
                    .overload = node.overload()};
    for (const std::string& output : result.outputs) {
      if (result.name.empty()) result.name = output;
    }
    for (const proto::StringStringEntryProto& entry : node.metadata_props()) {
      if (entry.key() == "pkg.onnxscript.rewriter.rule_name") result.rewrites = entry.value();
    }
    for (const proto::AttributeProto& attribute : node.attribute()) {
      if (!attribute.ref_attr_name().empty()) {
        result.references[attribute.name()] = attribute.ref_attr_name();
      } else if (attribute.has_g()) {
        result.subgraphs[attribute.name()] = std::make_shared<OnnxGraph>(read_graph(attribute.g()));
      } else {
        result.attributes[attribute.name()] = read_attribute(attribute);
      }
    }
    return result;
  }

  static OnnxInput read_input(const proto::ValueInfoProto& input) {
    if (!input.type().has_tensor_type()) return {input.name(), Unsupported{"only tensors are supported"}};
    const auto& type = input.type().tensor_type();
    OnnxInput result{input.name(), dtype_from_onnx(type.elem_type())};
    if (!type.has_shape()) return result;
    Dims& shape = result.shape.emplace();
    for (const auto& dim : type.shape().dim()) {
      if (dim.has_dim_value() && dim.dim_value() >= 0) {
        shape.emplace_back(dim.dim_value());
      } else {
        const bool is_named = !is_placeholder(dim.dim_param());
        shape.push_back(
            Dim::symbol(is_named ? dim.dim_param() : fmt::format("{}[{}]", input.name(), shape.size())));
      }
    }
    return result;
  }

  OnnxGraph read_graph(const proto::GraphProto& graph) {
    OnnxGraph result;
    NarrowWeights outer_weights = narrow_weights_;
    for (const proto::TensorProto& tensor : graph.initializer()) {
      result.initializers[tensor.name()] = read_tensor<std::variant<Unsupported, Tensor>>(tensor);
      narrow_weights_.erase(tensor.name());
      if (const auto narrow = read_narrow_weight(tensor)) narrow_weights_[tensor.name()] = *narrow;
    }
    for (const proto::SparseTensorProto& tensor : graph.sparse_initializer()) {
      result.initializers[tensor.values().name()] = Unsupported{"sparse weights are not supported"};
    }
    for (const proto::ValueInfoProto& input : graph.input()) {
      if (!result.initializers.contains(input.name())) result.inputs.push_back(read_input(input));
    }
    for (const proto::NodeProto& node : graph.node()) result.nodes.push_back(read_node(node));
    offer_narrow_weights(std::exchange(narrow_weights_, std::move(outer_weights)), result);
    for (const proto::ValueInfoProto& output : graph.output()) {
      const auto& type = output.type().tensor_type();
      result.outputs.push_back({output.name()});
      if (type.has_shape()) result.outputs.back().rank = type.shape().dim_size();
    }
    return result;
  }

  OnnxFunction read_function(const proto::FunctionProto& function, int64_t model_opset) {
    OnnxFunction result{standard_opset(function.opset_import(), model_opset)};
    for (const std::string& name : function.input()) result.body.inputs.push_back({name});
    for (const proto::NodeProto& node : function.node()) result.body.nodes.push_back(read_node(node));
    for (const std::string& name : function.output()) result.body.outputs.push_back({name});
    for (const proto::AttributeProto& attribute : function.attribute_proto()) {
      result.defaults[attribute.name()] = read_attribute(attribute);
    }
    return result;
  }

  std::shared_ptr<proto::ModelProto> model_ = std::make_shared<proto::ModelProto>();
  fs::path path_;
  std::map<fs::path, std::shared_ptr<const FileContents>> external_files_;
  NarrowWeights narrow_weights_;  // Of the graph that is being read, and of those around it.
};

}  // namespace

std::variant<Unsupported, DType> dtype_from_onnx(int64_t code) {
  using Type = proto::TensorProto;
  switch (code) {
    case Type::FLOAT: return DType::Float32;
    case Type::FLOAT16: return DType::Float16;
    case Type::DOUBLE: return DType::Float64;
    case Type::INT8: return DType::Int8;
    case Type::UINT8: return DType::UInt8;
    case Type::INT32: return DType::Int32;
    case Type::INT64: return DType::Int64;
    case Type::BOOL: return DType::Bool;
    case Type::BFLOAT16: return DType::BFloat16;
    case Type::INT16: return DType::Int16;
    case Type::UINT16: return DType::UInt16;
    case Type::UINT32: return DType::UInt32;
    case Type::UINT64: return DType::UInt64;
    default: break;
  }
  const bool is_known = code >= 0 && code <= Type::DataType_MAX;
  const std::string name =
      is_known ? Type::DataType_Name(static_cast<Type::DataType>(code)) : std::to_string(code);
  return Unsupported{fmt::format("the type {} is not supported", name)};
}

OnnxModel read_onnx(const std::string& path) {
  return Reader(path).read();
}

}  // namespace graven::importer
