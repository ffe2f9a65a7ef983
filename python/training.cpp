#include "base/protected_inputs.h"
#include "compiler/compile.h"
#include "graph/copy.h"
#include "graph/rewriter.h"
#include "opr/state.h"
#include "python/bindings.h"
#include "serialization/model_file.h"
#include "training/freeze.h"
#include "training/step.h"

namespace graven::python {
namespace {

// The inputs, outputs and parameters of the model, each by name, as variables of `graph`. Then the files that
// it was read from.
nb::tuple add_onnx(Graph& graph, const nb::bytes& path) {
  const auto with_policy = [&](Rewriter& rewriter, NodeSpec node, const Vars& inputs) -> Replacement {
    node.inputs = inputs;
    node.origin.policy = graph.origin().policy;
    return rewriter.graph().add(std::move(node)).outputs();
  };
  const ProtectedInputs read;
  const GraphPtr model = rewrite(*importer::import_onnx(path.c_str(), {.trainable = true}), with_policy);
  const Vars copies = copy_nodes(*model, graph, [](const Node&) { return true; });
  nb::dict inputs;
  nb::dict outputs;
  nb::dict parameters;
  for (const Output& output : model->outputs()) outputs[output.name.c_str()] = copies[output.var.id()];
  for (const Node& node : model->nodes()) {
    if (!node.is<opr::Input>() && !node.is<opr::State>()) continue;
    (node.is<opr::Input>() ? inputs : parameters)[node.origin.names[0].c_str()] = copies[node.output().id()];
  }
  nb::list files;
  for (const std::string& file : read.paths()) files.append(nb::bytes(file.c_str()));
  return nb::make_tuple(inputs, outputs, parameters, files);
}

}  // namespace

void bind_training(nb::module_& module) {
  module.def("add_onnx", add_onnx);
  module.def("cross_entropy", training::cross_entropy);
  module.def("batch_norm", training::batch_norm);
  module.def("sgd", [](Var loss, const Vars& parameters, Var rate, double momentum, double weight_decay) {
    training::minimize(loss, parameters, training::Sgd{rate, momentum, weight_decay});
  });
  module.def("adam", [](Var loss, const Vars& parameters, Var rate, double beta1, double beta2,
                        double epsilon, double weight_decay) {
    training::minimize(loss, parameters, training::Adam{rate, beta1, beta2, epsilon, weight_decay});
  });
  module.def("freeze", [](const nb::bytes& file, size_t entry, const std::vector<nb::bytes>& files_read,
                          const nb::bytes& output, const std::vector<std::string>& outputs,
                          const std::string& precision) {
    const ProtectedInputs inputs(to_texts(files_read));
    const Bytes bytes(static_cast<const std::byte*>(file.data()), file.size());
    const GraphPtr step = serialization::load(bytes).entry_points().at(entry).graph;
    compiler::compile(training::freeze(*step, outputs), output.c_str(), {.precision = precision});
  });
}

}  // namespace graven::python
