#include <latch>
#include <thread>

#include "lite/open.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/matmul.h"
#include "opr/reduce.h"
#include "passes/pipeline.h"
#include "test/support/samples.h"

namespace graven::test {
namespace {

constexpr int kThreads = 8;

Tensors results_of(runtime::Context& context, const Tensors& inputs) {
  for (size_t index = 0; index < inputs.size(); ++index) context.set_input(index, inputs[index]);
  context.run();
  Tensors outputs;
  while (outputs.size() < context.model().graph().outputs().size())
    outputs.push_back(context.share_output(outputs.size()));
  return outputs;
}

// The model is fresh from a file, so the threads also race to check its weights and to pack them.
void check_threads_agree(const GraphPtr& graph, const std::vector<Tensors>& batches, int workers) {
  const auto fresh_model = [&] {
    return open_model(serialization::load(serialization::dump({graph})), {.threads = workers});
  };
  const auto run_all = [&](const runtime::ModelPtr& model) {
    runtime::Context context(model);
    std::vector<Tensors> results;
    for (const Tensors& batch : batches) results.push_back(results_of(context, batch));
    return results;
  };
  const std::vector<Tensors> alone = run_all(fresh_model());

  const runtime::ModelPtr shared = fresh_model();
  std::vector<std::vector<Tensors>> together(kThreads);
  std::latch start(kThreads);
  std::vector<std::jthread> threads;
  for (std::vector<Tensors>& results : together) {
    threads.emplace_back([&] {
      start.arrive_and_wait();
      results = run_all(shared);
    });
  }
  threads.clear();
  CHECK(together == std::vector(kThreads, alone));
}

TEST_CASE("threads with a context each share a network, through changing shapes") {
  Fixture f;
  const Var image = f.input_of(f.random({f.dtype, {1, 16, 20, 20}}), Dims{Dim::symbol("batch"), 16, 20, 20});
  const Var features = opr::relu(opr::convolution(image, f.weight({32, 16, 3, 3})));
  const GraphPtr graph = f.finish({opr::matmul(opr::mean(features, {2, 3}), f.weight({32, 5}))});
  std::vector<Tensors> batches;
  for (int64_t size : {1, 3, 1, 2, 3}) batches.push_back({f.random({f.dtype, {size, 16, 20, 20}})});
  check_threads_agree(passes::optimize(graph), batches, GENERATE(1, 2));
}

TEST_CASE("threads with a context each share any operator") {
  for (const Sample& sample : samples()) {
    Fixture f;
    const Node& node = *sample(f).node;
    INFO(node.type->name);
    check_threads_agree(f.finish(node.outputs()), {f.inputs, f.inputs}, 1);
  }
}

}  // namespace
}  // namespace graven::test
