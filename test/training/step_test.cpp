#include "training/step.h"

#include "compiler/compile.h"
#include "loader/open.h"
#include "opr/convolution.h"
#include "opr/matmul.h"
#include "opr/pooling.h"
#include "opr/reduce.h"
#include "opr/state.h"
#include "test/support/fixture.h"
#include "test/support/gpu.h"

namespace graven::test {
namespace {

GraphPtr training_step(Fixture& f) {
  const Graph::Scope scope(*f.graph, {.policy = {.strategy = Strategy::Heuristic | Strategy::Reproducible}});
  Vars parameters;
  const auto parameter = [&](const Shape& shape) {
    return parameters.emplace_back(
        opr::state(*f.graph, std::to_string(parameters.size()), f.random({f.dtype, shape})));
  };
  Var x = opr::convolution(f.input({6, 4, 12, 12}), parameter({8, 4, 3, 3}));
  const Var gamma = parameter({8});
  x = opr::relu(training::batch_norm(x, gamma, parameter({8}), "norm"));
  x = opr::convolution(opr::pooling(x, {.window = {2, 2}, .strides = {2, 2}}), parameter({16, 8, 3, 3}));
  const Var logits = opr::matmul(opr::mean(x, {2, 3}) * 0.1, parameter({16, 5}));
  const Var loss = training::cross_entropy(logits, f.input_of(f.random({DType::Int64, {6}}, 0, 5)));
  training::minimize(loss, parameters, training::Sgd{.rate = 0.05, .momentum = 0.9});
  return f.finish({loss});
}

// The states after four steps, with the model saved and loaded again after every `interval` of them.
Tensors trained(const Fixture& f, const GraphPtr& graph, const std::string& device, int interval) {
  serialization::ModelFile file{graph};
  Tensors states;
  for (int done = 0; done < 4; done += interval) {
    runtime::Context context(open_model(file, {device, 2}));
    for (size_t index = 0; index < f.inputs.size(); ++index) context.set_input(index, f.inputs[index]);
    for (int step = 0; step < interval; ++step) context.run();
    states.resize(context.model().module().states().size());
    for (size_t state = 0; state < states.size(); ++state) states[state] = context.states().value(state);
    file = serialization::load(serialization::dump(with_states_of(context, file)));
  }
  return states;
}

TEST_CASE("an optimised training step follows the reference, and resumes bit for bit", "[cuda]") {
  Fixture f;
  const GraphPtr graph = training_step(f);
  const GraphPtr optimized = compiler::optimize(graph);
  const std::string device = gpu() ? "cuda" : "cpu";
  const Tensors whole = trained(f, optimized, device, 4);
  check_close(whole, trained(f, graph, "reference", 4));
  CHECK((trained(f, optimized, device, 1) == whole));
}

}  // namespace
}  // namespace graven::test
