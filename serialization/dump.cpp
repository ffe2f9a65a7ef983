#include <unordered_map>

#include "base/atomic_file.h"
#include "schema/model.h"
#include "serialization/container.h"
#include "serialization/model_file.h"
#include "serialization/vocabulary.h"

namespace graven::serialization {
namespace {

using flatbuffers::Offset;

static_assert(static_cast<int>(Dim::Kind::RealSqrt) == static_cast<int>(schema::DimKind::RealSqrt));

schema::Var reference_to(Var var) {
  return {static_cast<uint32_t>(var.node->id), var.index};
}

// Without those that were lost with their file.
std::map<std::string, Tensor> blobs_in_memory(const ModelFile& model) {
  std::map<std::string, Tensor> blobs;
  std::map<const BlobInFile*, Tensor> copies;
  for (const auto& [key, blob] : model.blobs) {
    const auto in_file = BlobInFile::of(blob);
    if (!in_file) {
      blobs[key] = blob;
      continue;
    }
    Tensor& copy = copies[in_file.get()];
    if (!copy) {
      const Buffer bytes = allocate_host(blob.desc().bytes());
      if (in_file->read_into(bytes.get())) copy = {blob.desc(), bytes};
    }
    if (copy) blobs[key] = copy;
  }
  return blobs;
}

// Parts are built in separate statements: the order in which arguments are evaluated must not shape the file.
class Dumper {
 public:
  void write(const ModelFile& model, FunctionRef<void(Bytes)> sink) {
    require(!model.other_entry_points.contains(model.name), "two entry points are named '{}'", model.name);
    const Lists first = add_graph(*model.graph);
    std::vector<Offset<schema::EntryPoint>> entry_points{
        schema::CreateEntryPoint(builder_, builder_.CreateString(model.name), 0)};
    for (const auto& [name, graph] : model.other_entry_points) {
      const uint32_t function = add_function(*graph);
      entry_points.push_back(schema::CreateEntryPoint(builder_, builder_.CreateString(name), function));
    }
    std::vector<Offset<schema::Property>> metadata;
    for (const auto& [key, value] : model.metadata) {
      const auto stored_key = builder_.CreateString(key);
      metadata.push_back(schema::CreateProperty(builder_, stored_key, builder_.CreateString(value)));
    }
    std::vector<Offset<flatbuffers::String>> vocabulary;
    for (const std::string& term : vocabulary_) vocabulary.push_back(builder_.CreateString(term));
    std::vector<Offset<schema::Blob>> blobs;
    const std::map<std::string, Tensor> blob_data = blobs_in_memory(model);
    for (const auto& [key, data] : blob_data) {
      const schema::Segment segment = add_segment(data);
      blobs.push_back(schema::CreateBlob(builder_, builder_.CreateString(key), &segment));
    }
    const std::vector<Offset<schema::SourceTensor>> tensors = add_source_tensors(model);
    builder_.Finish(schema::CreateModelDirect(builder_, &dims_, &first.nodes, &first.outputs, &blobs,
                                              &functions_, &entry_points, &metadata, &vocabulary,
                                              tensors.empty() ? nullptr : &tensors));
    container_.write(std::as_bytes(std::span(builder_.GetBufferPointer(), builder_.GetSize())), sink);
  }

 private:
  struct Lists {
    std::vector<Offset<schema::Node>> nodes;
    std::vector<Offset<schema::Output>> outputs;
  };

  Lists add_graph(const Graph& graph) {
    Lists lists;
    for (const Node& node : graph.nodes()) lists.nodes.push_back(add_node(node));
    for (const Output& output : graph.outputs()) {
      const schema::Var value = reference_to(output.var);
      lists.outputs.push_back(schema::CreateOutput(builder_, builder_.CreateString(output.name), &value));
    }
    return lists;
  }

  std::vector<Offset<schema::SourceTensor>> add_source_tensors(const ModelFile& model) {
    std::vector<Offset<schema::SourceTensor>> tensors;
    if (model.source_tensors.graph != model.graph) return tensors;
    for (const auto& [name, var, permutation] : model.source_tensors.items) {
      const schema::Var value = reference_to(var);
      const auto stored_name = builder_.CreateString(name);
      const std::vector<uint8_t> axes(permutation.begin(), permutation.end());
      tensors.push_back(schema::CreateSourceTensor(builder_, stored_name, &value,
                                                   axes.empty() ? 0 : builder_.CreateVector(axes)));
    }
    return tensors;
  }

  // Gives its number.
  uint32_t add_function(const Graph& graph) {
    const Lists lists = add_graph(graph);
    functions_.push_back(schema::CreateFunctionDirect(builder_, &lists.nodes, &lists.outputs));
    return functions_.size();
  }

  const std::string& stored_param(const Node& node) {
    const auto [known, is_new] = params_.try_emplace({node.type, node.param.bytes()});
    if (is_new) {
      known->second = node.type->dump_param(node.param);
      add_terms(*node.type, known->second, vocabulary_);
    }
    return known->second;
  }

  uint32_t add_dim(Dim dim) {
    if (const auto found = dim_indices_.find(dim); found != dim_indices_.end()) return found->second;
    const auto kind = static_cast<schema::DimKind>(dim.kind());
    vocabulary_.insert(term_for(dim.kind()));
    if (dim.is_constant()) {
      dims_.push_back(schema::CreateDim(builder_, kind, dim.value()));
    } else if (dim.kind() == Dim::Kind::Symbol) {
      dims_.push_back(schema::CreateDim(builder_, kind, 0, builder_.CreateString(dim.name())));
    } else {
      const uint32_t left = add_dim(dim.left());
      const uint32_t right = add_dim(dim.right());
      dims_.push_back(schema::CreateDim(builder_, kind, 0, 0, left, right));
    }
    return dim_indices_[dim] = dims_.size() - 1;
  }

  // Tensors that view one storage need not be read twice.
  schema::Segment add_segment(const Tensor& tensor) {
    const auto [entry, is_new] = segments_.try_emplace({tensor.storage().get(), tensor.desc().bytes()});
    if (is_new) entry->second = container_.add_segment(tensor.bytes());
    return {entry->second.offset, entry->second.size, entry->second.checksum};
  }

  Offset<schema::Tensor> add_tensor(const Tensor& tensor) {
    if (!tensor) return 0;
    vocabulary_.insert(term_for(tensor.dtype()));
    const schema::Segment segment = add_segment(tensor);
    return schema::CreateTensorDirect(builder_, tensor.dtype(), &tensor.shape(), &segment);
  }

  Offset<schema::Node> add_node(const Node& node) {
    std::vector<uint32_t> body_numbers;
    for (const GraphPtr& body : node.bodies) body_numbers.push_back(add_function(*body));
    std::vector<uint32_t> dim_indices;
    for (Dim dim : node.dims) dim_indices.push_back(add_dim(dim));
    std::vector<schema::Var> input_references;
    for (Var input : node.inputs) input_references.push_back(reference_to(input));
    std::vector<Offset<flatbuffers::String>> name_strings;
    for (const std::string& name : node.origin.names)
      name_strings.push_back(builder_.CreateSharedString(name));

    const auto op = builder_.CreateSharedString(node.type->name.data(), node.type->name.size());
    const std::string_view bytes = stored_param(node);
    const auto param = builder_.CreateVector(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
    const auto policy = schema::CreateExecutionPolicy(builder_, &node.origin.policy);
    const auto inputs = builder_.CreateVectorOfStructs(input_references);
    const auto dims = builder_.CreateVector(dim_indices);
    const auto value = add_tensor(node.value);
    const auto names = builder_.CreateVector(name_strings);
    const auto bodies = body_numbers.empty() ? 0 : builder_.CreateVector(body_numbers);
    return schema::CreateNode(builder_, op, param, policy, inputs, dims, value, names, bodies);
  }

  flatbuffers::FlatBufferBuilder builder_;
  ContainerWriter container_;
  std::vector<Offset<schema::Function>> functions_;  // From 1 on.
  std::vector<Offset<schema::Dim>> dims_;
  std::unordered_map<Dim, uint32_t, DimHash> dim_indices_;
  std::map<std::pair<const Storage*, int64_t>, SegmentRef> segments_;
  std::map<std::pair<const OperatorType*, std::string_view>, std::string> params_;
  Vocabulary vocabulary_;
};

}  // namespace

void save(const ModelFile& model, const std::string& path) {
  AtomicFile file(path);
  Dumper().write(model, [&](Bytes bytes) { file.write(bytes); });
  file.commit();
}

std::vector<std::byte> dump(const ModelFile& model) {
  std::vector<std::byte> result;
  Dumper().write(model, [&](Bytes bytes) { result.insert(result.end(), bytes.begin(), bytes.end()); });
  return result;
}

}  // namespace graven::serialization
