#include "compiler/read.h"

#include "graph/copy.h"
#include "opr/layout.h"
#include "serialization/container.h"
#include "serialization/model_file.h"

namespace graven::compiler {
namespace {

// Its tensors get transposes back to the layout of the source, which cost nothing unless a cut reads them.
Network network_of(const serialization::ModelFile& file) {
  if (file.source_tensors.graph != file.graph) return {file.graph, {}, file.metadata};
  const auto graph = std::make_shared<Graph>();
  Vars copies(file.graph->var_count());
  for (const Node& node : file.graph->nodes()) copy_node(node, *graph, copies);
  for (const Output& output : file.graph->outputs()) graph->add_output(output.name, copies[output.var.id()]);
  Network network{graph, {}, file.metadata};
  for (const auto& [name, var, permutation] : file.source_tensors.items)
    network.tensors[name] =
        permutation.empty() ? copies[var.id()] : opr::transpose(copies[var.id()], permutation);
  return network;
}

}  // namespace

Network read(const std::string& path, const importer::Options& options,
             const std::optional<std::string>& entry_point) {
  if (!serialization::is_model_file(path)) {
    require(!entry_point, "only a .gvn file has entry points");
    return importer::import_network(path, options);
  }
  require(options.shapes.empty() && options.frozen.empty(),
          "only the inputs of an ONNX model can be frozen or given shapes");
  require(options.trainable.empty(),
          "compiling has folded and transposed the weights of '{}'; to train them, read its source", path);
  const serialization::ModelFile all = serialization::load(path);
  const serialization::ModelFile file = all.starting_at(entry_point.value_or(all.name));
  const Network network = network_of(file);
  return options.outputs.empty() ? network : cut(network, options.outputs);
}

}  // namespace graven::compiler
