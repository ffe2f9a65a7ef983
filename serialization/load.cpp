#include "schema/model.h"
#include "serialization/container.h"
#include "serialization/maker.h"
#include "serialization/model_file.h"
#include "serialization/vocabulary.h"

namespace graven::serialization {
namespace {

SegmentRef reference_to(const schema::Segment& segment) {
  return {segment.offset(), segment.size(), segment.checksum()};
}

template <class T>
using List = flatbuffers::Vector<flatbuffers::Offset<T>>;

// An absent list is an empty one.
template <class T>
std::vector<const T*> items_of(const List<T>* list) {
  std::vector<const T*> items;
  for (uint32_t index = 0; list != nullptr && index < list->size(); ++index)
    items.push_back(list->Get(index));
  return items;
}

struct StoredFunction {
  const List<schema::Node>* nodes;
  const List<schema::Output>* outputs;
  std::vector<Maker> makers;  // For each node.
  bool is_read = false;
  GraphPtr graph;
  std::vector<const Node*> read_nodes;  // As the file numbers them.
};

std::vector<StoredFunction> functions_of(const schema::Model& model) {
  std::vector<StoredFunction> functions{{model.nodes(), model.outputs()}};
  for (const schema::Function* function : items_of(model.functions()))
    functions.push_back({function->nodes(), function->outputs()});
  return functions;
}

// The segments of blobs come after that.
uint64_t end_of_weights(const std::vector<StoredFunction>& functions) {
  uint64_t end = 0;
  for (const StoredFunction& function : functions) {
    for (const schema::Node* node : *function.nodes) {
      if (const schema::Tensor* value = node->value())
        end = std::max(end, value->data()->offset() + value->data()->size());
    }
  }
  return end;
}

class Loader {
 public:
  Loader(Container& container, const opr::OperatorTable& operators)
      : container_(container), operators_(operators) {}

  ModelFile read() {
    const auto* data = reinterpret_cast<const uint8_t*>(container_.flatbuffer().data());
    const size_t size = container_.flatbuffer().size();
    // A table takes at least 4 bytes, so this bound only stops files that reuse tables to waste time.
    flatbuffers::Verifier verifier(data, size, /*depth=*/8, /*tables=*/size / 4 + 1);
    require(schema::VerifyModelBuffer(verifier), "its graph is malformed");
    const schema::Model& model = *schema::GetModel(data);

    functions_ = functions_of(model);
    require_supported(model);
    container_.take_weights(end_of_weights(functions_));

    for (const schema::Dim* dim : *model.dims()) dims_.push_back(read_dim(*dim));
    ModelFile result = read_entry_points(model);
    result.source_tensors = read_source_tensors(model);
    for (const schema::Property* property : items_of(model.metadata()))
      result.metadata[read_text(property->key())] = read_text(property->value());
    for (const schema::Blob* blob : *model.blobs()) {
      const TensorDesc desc{DType::UInt8, {static_cast<int64_t>(blob->data()->size())}};
      result.blobs[read_text(blob->key())] = {desc, blob_at(*blob->data())};
    }
    return result;
  }

 private:
  using Nodes = std::vector<const Node*>;  // Of one function, as the file numbers them.

  void require_supported(const schema::Model& model) {
    size_t nodes = 0;
    for (const StoredFunction& function : functions_) nodes += function.nodes->size();
    require(nodes <= kMaxNodes, "it exceeds the limit of {} nodes", kMaxNodes);
    // An unknown operator is the better thing to name.
    for (StoredFunction& function : functions_) {
      for (const schema::Node* node : *function.nodes)
        function.makers.push_back(Maker::find(operators_, node->op()->string_view(), node->inputs()->size()));
    }
    for (const flatbuffers::String* term : items_of(model.vocabulary()))
      require_known(read_text(term), operators_);
  }

  // A function has one user, so bodies can neither recurse nor multiply.
  bool is_unread(uint32_t number) const { return number < functions_.size() && !functions_[number].is_read; }

  GraphPtr read_function(uint32_t number, size_t depth) {
    spend(sizeof(Graph));
    StoredFunction& function = functions_[number];
    function.is_read = true;
    const auto graph = std::make_shared<Graph>(depth);
    function.graph = graph;
    Nodes& nodes = function.read_nodes;
    for (const schema::Node* node : *function.nodes)
      nodes.push_back(&read_node(*node, function.makers[nodes.size()], *graph, nodes));
    for (const schema::Output* output : *function.outputs)
      graph->add_output(read_text(output->name()), var_at(*output->value(), nodes));
    return graph;
  }

  Bodies read_bodies(const flatbuffers::Vector<uint32_t>& numbers, size_t depth) {
    std::vector<GraphPtr> bodies;
    for (uint32_t number : numbers) {
      require(is_unread(number), "a body has no function of its own");
      bodies.push_back(read_function(number, depth));
    }
    return bodies;
  }

  ModelFile read_entry_points(const schema::Model& model) {
    ModelFile file;
    for (const schema::EntryPoint* entry_point : items_of(model.entry_points())) {
      std::string name = read_text(entry_point->name());
      require(is_unread(entry_point->function()), "entry point '{}' has no function of its own", name);
      const GraphPtr graph = read_function(entry_point->function(), 0);
      if (!file.graph) {
        file.name = std::move(name);
        file.graph = graph;
      } else {
        const bool is_new = name != file.name && file.other_entry_points.emplace(name, graph).second;
        require(is_new, "two entry points are named '{}'", name);
      }
    }
    if (!file.graph) file.graph = read_function(0, 0);
    return file;
  }

  SourceTensors read_source_tensors(const schema::Model& model) {
    SourceTensors tensors{functions_[0].graph, {}};
    for (const schema::SourceTensor* tensor : items_of(model.source_tensors())) {
      const auto* axes = tensor->permutation();
      require(axes == nullptr || axes->size() <= kMaxRank, "a tensor exceeds the limit of {} axes", kMaxRank);
      tensors.items.push_back({read_text(tensor->name()), var_at(*tensor->value(), functions_[0].read_nodes),
                               axes == nullptr ? Axes() : Axes(axes->begin(), axes->end())});
    }
    return tensors;
  }

  // Tables may share their parts, so a small file could otherwise unfold into any amount of memory.
  void spend(size_t bytes) {
    constexpr size_t kMostUnfolding = 256;
    spent_ += bytes;
    require(spent_ <= kMostUnfolding * container_.flatbuffer().size(),
            "its graph repeats its parts too often");
  }

  std::string read_text(const flatbuffers::String* text) {
    spend(sizeof(std::string) + flatbuffers::GetStringView(text).size());
    return flatbuffers::GetString(text);
  }

  Dim dim_at(uint32_t index) const {
    require(index < dims_.size(), "it refers to the undefined dimension {}", index);
    return dims_[index];
  }

  static Var var_at(const schema::Var& var, const Nodes& nodes) {
    require(var.node() < nodes.size() && var.output() < nodes[var.node()]->output_types.size(),
            "it refers to the undefined output {} of node {}", var.output(), var.node());
    return nodes[var.node()]->output(var.output());
  }

  Dim read_dim(const schema::Dim& dim) {
    switch (dim.kind()) {
      case schema::DimKind::Constant: return dim.value();
      case schema::DimKind::Symbol: return Dim::symbol(read_text(dim.symbol()));
      default: return Dim::apply(static_cast<Dim::Kind>(dim.kind()), dim_at(dim.left()), dim_at(dim.right()));
    }
  }

  Tensor read_tensor(const TensorDesc& desc, const schema::Segment& segment, const std::string& what) {
    require(desc.bytes() == segment.size(), "{} is {}, but has {} bytes", what, desc, segment.size());
    auto& storage = segments_[{segment.offset(), segment.size()}];
    if (!storage) storage = container_.weight(reference_to(segment), what);
    Tensor tensor(desc, storage);
    const auto is_bool = [](std::byte value) { return value <= std::byte{1}; };
    require(desc.dtype != DType::Bool || std::ranges::all_of(tensor.bytes(), is_bool),
            "{} holds a bool that is neither 0 nor 1", what);
    return tensor;
  }

  std::shared_ptr<const Storage> blob_at(const schema::Segment& segment) {
    auto& storage = segments_[{segment.offset(), segment.size()}];
    if (!storage) storage = container_.blob(reference_to(segment), "a tuning record");
    return storage;
  }

  const Node& read_node(const schema::Node& node, const Maker& maker, Graph& graph, const Nodes& earlier) {
    spend(node.param()->size() + sizeof(Var) * node.inputs()->size() + sizeof(Dim) * node.dims()->size());
    NodeSpec spec;
    for (const schema::Var* input : *node.inputs()) spec.inputs.push_back(var_at(*input, earlier));
    for (uint32_t index : *node.dims()) spec.dims.push_back(dim_at(index));
    std::vector<std::string> names;
    for (const flatbuffers::String* name : *node.names()) names.push_back(read_text(name));
    spec.origin.names = std::move(names);
    node.policy()->UnPackTo(&spec.origin.policy);
    if (const schema::Tensor* value = node.value()) {
      require(value->shape()->size() <= kMaxRank, "a weight exceeds the limit of {} axes", kMaxRank);
      TensorDesc desc{value->dtype(), Shape(value->shape()->size())};
      // As bytes, since the verifier does not check that they are aligned.
      std::copy_n(value->shape()->Data(), sizeof(int64_t) * desc.rank(),
                  reinterpret_cast<uint8_t*>(desc.shape.data()));
      const std::string what =
          spec.origin.names.empty() ? "a weight" : fmt::format("'{}'", spec.origin.names[0]);
      spec.value = read_tensor(desc, *value->data(), what);
    }
    if (node.bodies() != nullptr) spec.bodies = read_bodies(*node.bodies(), graph.depth() + 1);
    const std::string_view param(reinterpret_cast<const char*>(node.param()->data()), node.param()->size());
    return maker.make(graph, param, std::move(spec));
  }

  Container& container_;
  const opr::OperatorTable& operators_;
  std::vector<StoredFunction> functions_;
  size_t spent_ = 0;
  Dims dims_;
  std::map<std::pair<uint64_t, uint64_t>, std::shared_ptr<const Storage>> segments_;
};

ModelFile load_from(Container container, const opr::OperatorTable& operators) {
  return with_context([&] { return "cannot load " + container.name(); },
                      [&] { return Loader(container, operators).read(); });
}

}  // namespace

ModelFile load(const std::string& path, const opr::OperatorTable& operators) {
  return load_from(Container::read(path), operators);
}

ModelFile load_mapped(const std::string& path, const opr::OperatorTable& operators) {
  return load_from(Container::map(path), operators);
}

ModelFile load(Bytes bytes, const opr::OperatorTable& operators) {
  return load_from(Container::copy_of(bytes), operators);
}

}  // namespace graven::serialization
