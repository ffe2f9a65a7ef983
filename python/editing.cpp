// Reading, walking, cutting, calling and rewriting graphs.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>

#include "base/patterns.h"
#include "base/protected_inputs.h"
#include "compiler/read.h"
#include "python/bindings.h"

namespace graven::python {
namespace {

// Like a Var, it does not keep its graph alive.
struct NodeHandle {
  const Node* node;
};

std::vector<NodeHandle> handles_of(std::span<const Node* const> nodes) {
  std::vector<NodeHandle> handles;
  for (const Node* node : nodes) handles.push_back({node});
  return handles;
}

template <class Range>
nb::list decoded(const Range& names) {
  nb::list list;
  for (const std::string& name : names) list.append(leniently_decoded(name.c_str()));
  return list;
}

template <class Range>
nb::dict by_name(const Range& variables) {
  nb::dict dict;
  for (const auto& [name, var] : variables) dict[leniently_decoded(name.c_str())] = var;
  return dict;
}

std::vector<Output> in_order(const nb::dict& variables) {
  std::vector<Output> list;
  for (const auto [name, var] : variables) list.push_back({nb::cast<std::string>(name), nb::cast<Var>(var)});
  return list;
}

nb::dict named_nodes(const Graph& graph, Role role) {
  nb::dict dict;
  for (const Node& node : graph.nodes()) {
    if (node.type->role == role) dict[leniently_decoded(std::string(node.name()).c_str())] = node.output();
  }
  return dict;
}

Network network_of(GraphPtr graph, NamedVars tensors) {
  for (const auto& [name, var] : tensors)
    require(&var.graph() == graph.get(), "the tensor '{}' belongs to another graph", name);
  return {std::move(graph), std::move(tensors)};
}

// Without new fields it shares the node's param.
Vars copy_node(NodeHandle handle, Graph& graph, Vars inputs, const std::optional<nb::dict>& fields,
               const std::optional<nb::iterable>& dims) {
  NodeSpec spec = *handle.node;
  spec.inputs = std::move(inputs);
  if (fields) spec.param = make_param(*spec.type, *fields);
  if (dims) spec.dims = dims_from(*dims);
  return graph.add(std::move(spec)).outputs();
}

nb::tuple policy_of(NodeHandle handle) {
  const ExecutionPolicy& policy = handle.node->origin.policy;
  nb::list flags;
  for (Strategy flag : schema::EnumValuesStrategy()) {
    if (has(policy, flag)) flags.append(EnumNameStrategy(flag));
  }
  return nb::make_tuple(flags, policy.workspace_limit);
}

void bind_node(nb::module_& module) {
  nb::class_<NodeHandle>(module, "Node")
      .def(nb::new_([](Var var) { return NodeHandle{var.node}; }))
      .def("id", [](NodeHandle self) { return self.node->id; })
      .def(
          "graph", [](NodeHandle self) { return self.node->graph; }, nb::rv_policy::reference)
      .def("operator", [](NodeHandle self) { return std::string(self.node->type->name); })
      .def("names", [](NodeHandle self) { return decoded(self.node->origin.names); })
      .def("unique_names", [](NodeHandle self) { return decoded(unique_names(*self.node->graph)); })
      .def("param", [](NodeHandle self) { return fields_of(self.node->param); })
      .def("policy", policy_of)
      .def("dims", [](NodeHandle self) { return to_tuple(self.node->dims); })
      .def("inputs", [](NodeHandle self) { return self.node->inputs; })
      .def("outputs", [](NodeHandle self) { return self.node->outputs(); })
      .def("value",
           [](NodeHandle self) { return self.node->value ? to_numpy(self.node->value) : nb::none(); })
      .def("bodies", [](NodeHandle self) { return self.node->bodies.items(); })
      .def("copy", copy_node, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none());
}

// Python drops it when its rule returns.
struct RewriterHandle {
  // Python may have added to the source since the rewrite began.
  Var known(Var var) const {
    require(&var.graph() == node->graph && var.id() < var_count, "this variable is not one of the old graph");
    return var;
  }

  Var replacement_of(Var var) const {
    const Var replacement = (*rewriter)[known(var)];
    require(static_cast<bool>(replacement), "{} has not been visited", describe(*var.node));
    return replacement;
  }

  Rewriter* rewriter;
  const Node* node;
  size_t var_count;
};

nb::tuple rewrite_network(GraphPtr graph, NamedVars tensors, const nb::callable& rule) {
  std::map<const Graph*, size_t> var_counts;
  const auto call_rule = [&](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    const size_t var_count = var_counts.try_emplace(node.graph, node.graph->var_count()).first->second;
    return nb::cast<Vars>(rule(RewriterHandle{&rewriter, &node, var_count}, NodeHandle{&node}, inputs));
  };
  const Network result = rewrite(network_of(std::move(graph), std::move(tensors)), call_rule);
  return nb::make_tuple(result.graph, by_name(result.tensors));
}

// The graph, its tensors, its metadata, and the files that it was read from.
nb::tuple read(const nb::bytes& path, std::map<std::string, Shape> shapes,
               const std::map<std::string, Array>& frozen, std::vector<std::string> outputs,
               std::vector<std::string> trainable, const std::optional<std::string>& entry_point) {
  importer::Options options{
      .shapes = std::move(shapes), .outputs = std::move(outputs), .trainable = std::move(trainable)};
  for (const auto& [name, value] : frozen) options.frozen[name] = copy_of(value);
  const ProtectedInputs inputs;
  const Network network = [&, file = to_text(path)] {
    const WithoutGil others_may_run;
    return compiler::read(file, options, entry_point);
  }();
  nb::dict metadata;
  for (const auto& [key, value] : network.metadata)
    metadata[leniently_decoded(key.c_str())] = leniently_decoded(value.c_str());
  nb::list files;
  for (const std::string& file : inputs.paths()) files.append(nb::bytes(file.c_str()));
  return nb::make_tuple(network.graph, by_name(network.tensors), metadata, files);
}

}  // namespace

Network copy_of_network(const nb::tuple& source) {
  return rewrite(network_of(nb::cast<GraphPtr>(source[0]), nb::cast<NamedVars>(source[1])),
                 [](Rewriter&, const Node&, const Vars&) { return Replacement(); });
}

void bind_editing(nb::module_& module) {
  bind_node(module);
  nb::class_<RewriterHandle>(module, "Rewriter")
      .def("graph", [](const RewriterHandle& self) { return self.rewriter->shared_graph(); })
      .def("replacement_of", &RewriterHandle::replacement_of)
      .def("use_count",
           [](const RewriterHandle& self, Var var) { return self.rewriter->use_count(self.known(var)); })
      .def("readers", [](const RewriterHandle& self, Var var) {
        return handles_of(self.rewriter->readers(self.known(var)));
      });

  module.def("nodes_of", [](const Graph& graph) {
    if (!graph.outputs().empty()) return handles_of(graph.live_nodes());
    std::vector<NodeHandle> all;
    for (const Node& node : graph.nodes()) all.push_back({&node});
    return all;
  });
  module.def("inputs_of", [](const Graph& graph) { return named_nodes(graph, Role::Input); });
  module.def("states_of", [](const Graph& graph) { return named_nodes(graph, Role::State); });
  module.def("outputs_of", [](const Graph& graph) { return by_name(graph.outputs()); });
  module.def("tensor", [](GraphPtr graph, NamedVars tensors, const std::string& name) {
    return network_of(std::move(graph), std::move(tensors)).tensor(name);
  });
  module.def("cut", [](GraphPtr graph, NamedVars tensors, const nb::dict& outputs, const nb::dict& inputs) {
    const Network part =
        cut_at(network_of(std::move(graph), std::move(tensors)), in_order(outputs), in_order(inputs));
    return nb::make_tuple(part.graph, by_name(part.tensors));
  });
  module.def("call", [](GraphPtr graph, NamedVars tensors, Graph& target, const NamedVars& inputs) {
    return by_name(call(network_of(std::move(graph), std::move(tensors)), target, inputs));
  });
  module.def("rewrite", rewrite_network);
  module.def("read", read, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("matching", [](const std::vector<std::string>& names, const std::vector<std::string>& patterns,
                            const std::string& kind) { return matching(names, patterns, kind); });
}

}  // namespace graven::python
