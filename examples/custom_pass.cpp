// Compiles an ONNX classifier with a pass of its own, which drops the final softmax so that the model gives
// logits. Usage: custom_pass MODEL.onnx OUT.gvn
#include <graven/graven.h>

namespace {

using namespace graven;

GraphPtr drop_final_softmax(const Graph& graph) {
  // `node` belongs to the old graph and `inputs` to the new one. Returning nothing keeps the node.
  return rewrite(graph, [](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    if (!node.is<opr::Softmax>() || !rewriter.readers(node.output()).empty()) return {};
    fmt::print("dropping {}\n", describe(node));
    return inputs[0];
  });
}

}  // namespace

int main(int argc, char** argv) try {
  require(argc == 3, "usage: custom_pass MODEL.onnx OUT.gvn");
  const GraphPtr imported = importer::import_onnx(argv[1]);
  compiler::compile(drop_final_softmax(*imported), argv[2]);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
