#include "compiler/link.h"
#include "base/protected_inputs.h"
#include "runtime/module.h"
#include "runtime/planning/schedule.h"

namespace graven::compiler {
namespace {

void require_same_states(const serialization::ModelFile& module) {
  std::map<std::string_view, std::pair<Tensor, const Graph*>> first;
  std::vector<GraphPtr> graphs;
  for (const auto& [entry_point, graph] : module.entry_points()) {
    graphs.push_back(graph);
    for (const Node& node : graph->nodes()) {
      if (node.type->role != Role::State) continue;
      const auto& [value, owner] = first.try_emplace(node.name(), node.value, graph.get()).first->second;
      require(owner == graph.get() || (value && node.value ? value == node.value : !value && !node.value),
              "entry point '{}' starts the state '{}' from another value than one before it", entry_point,
              node.name());
    }
  }
  const runtime::Module agreeing(dnn::open_device({.name = "reference"}), graphs);
}

void add_entry_point(serialization::ModelFile& module, const std::string& name, GraphPtr graph) {
  if (!module.graph) {
    module.name = name;
    module.graph = std::move(graph);
    return;
  }
  const bool is_new = name != module.name && module.other_entry_points.emplace(name, std::move(graph)).second;
  require(is_new, "two entry points are named '{}'", name);
}

bool has_node(const GraphPtr& graph, const std::string& name) {
  return std::ranges::any_of(live_nodes_with_bodies(*graph), [&](const Node* node) {
    return std::ranges::count(node->origin.names, name) > 0;
  });
}

// Without the names of nodes that only other entry points have.
CompileOptions options_for(const GraphPtr& graph, const std::vector<GraphPtr>& all, CompileOptions options) {
  std::erase_if(options.calibration.keep_float, [&](const std::string& name) {
    return !has_node(graph, name) &&
           std::ranges::any_of(all, [&](const GraphPtr& other) { return has_node(other, name); });
  });
  return options;
}

}  // namespace

void link(const std::vector<std::pair<std::string, std::string>>& entry_points,
          const std::string& output_path) {
  require(!entry_points.empty(), "there is nothing to link");
  const ProtectedInputs inputs;
  serialization::ModelFile module;
  for (const auto& [name, path] : entry_points) {
    const serialization::ModelFile file = serialization::load(path);
    require(file.other_entry_points.empty(),
            "'{}' has several entry points; link the files that it was made of", path);
    require(!name.empty(), "the entry point for '{}' has no name", path);
    add_entry_point(module, name, file.graph);
    for (const auto& [key, value] : file.metadata) {
      if (module.metadata.emplace(key, value).first->second != value)
        module.metadata[fmt::format("{}.{}", name, key)] = value;
    }
  }
  require_same_states(module);
  serialization::save(module, output_path);
}

void compile(const std::vector<serialization::EntryPoint>& entry_points, const std::string& output_path,
             const CompileOptions& options) {
  require(!entry_points.empty(), "there is nothing to compile");
  require(options.import.shapes.empty() && options.import.frozen.empty(),
          "only the inputs of an ONNX model can be frozen or given shapes");
  const ProtectedInputs samples;
  ProtectedInputs::require_none_is(output_path);
  serialization::ModelFile module{.metadata = options.metadata};
  std::vector<GraphPtr> graphs;
  for (const serialization::EntryPoint& entry : entry_points) graphs.push_back(entry.graph);
  graphs = with_changed_ports(std::move(graphs), options);
  std::vector<GraphPtr> optimized;
  for (const serialization::EntryPoint& entry : entry_points) {
    require(!entry.name.empty(), "an entry point has no name");
    with_context([&] { return fmt::format("entry point '{}'", entry.name); },
                 [&] {
                   const GraphPtr& source = graphs[optimized.size()];
                   const GraphPtr graph = optimize(source, options_for(source, graphs, options));
                   const runtime::Schedule runnable(*graph);
                   add_entry_point(module, entry.name, optimized.emplace_back(graph));
                 });
  }
  require_use_for_activations(options.compression, optimized);
  require_same_states(module);
  serialization::save(module, output_path);
}

}  // namespace graven::compiler
