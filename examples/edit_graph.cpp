// Builds a graph with a policy, saves it, reads it back, walks it, rewrites it, cuts it and calls it from
// another. Usage: edit_graph OUT.gvn
#include <graven/graven.h>

namespace {

using namespace graven;

Network build() {
  const auto graph = std::make_shared<Graph>();
  const Var x = opr::input(*graph, "x", DType::Float32, {Dim::symbol("batch"), 2});
  const Var weights = opr::constant(*graph, Tensor::of<float>({2, 2}, {1, 2, 3, -4}));
  const ExecutionPolicy policy{.strategy = Strategy::Heuristic | Strategy::Reproducible};
  const Graph::Scope scope(*graph, {.names = {"layer"}, .policy = policy});
  const Var hidden = opr::relu(opr::matmul(x, weights));
  graph->add_output("y", opr::softmax(hidden));
  return {.graph = graph, .tensors = {{"hidden", hidden}}};
}

void walk(const Graph& graph) {
  const std::vector<std::string> names = unique_names(graph);
  for (const Node* node : graph.live_nodes()) {
    fmt::print("{} {}: {}{}\n", node->type->name, names[node->id], node->output().type(),
               has(node->origin.policy, Strategy::Reproducible) ? ", reproducible" : "");
  }
}

// `node` belongs to the old graph and `inputs` to the new one. Returning nothing keeps the node.
Replacement relu_to_abs(Rewriter& /*rewriter*/, const Node& node, const Vars& inputs) {
  const auto* param = node.as<opr::Elemwise>();
  if (param == nullptr || param->mode != ElemwiseMode::Relu) return {};
  return opr::elemwise(ElemwiseMode::Abs, {inputs[0]});
}

}  // namespace

int main(int argc, char** argv) try {
  require(argc == 2, "usage: edit_graph OUT.gvn");
  compiler::compile(build(), argv[1], {.run_passes = false});
  const Network loaded = compiler::read(argv[1]);
  walk(*loaded.graph);
  const Network features = cut(rewrite(loaded, &relu_to_abs), {"hidden"});

  const auto graph = std::make_shared<Graph>();
  const Var pixels = opr::input(*graph, "pixels", DType::UInt8, {Dim::symbol("n"), 2});
  const NamedVars results = call(features, *graph, {{"x", opr::cast(pixels, DType::Float32) / 2}});
  graph->add_output("features", results.at("hidden"));
  const Tensors outputs = runtime::run_once(graph, {Tensor::of<uint8_t>({1, 2}, {2, 4})}, {});
  fmt::print("features: {}\n", join(outputs[0].to_vector<double>()));
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
