#include <latch>
#include <thread>

#include "loader/open.h"
#include "opr/attention.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/reduce.h"
#include "passes/pipeline.h"
#include "passes/ports.h"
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

TEST_CASE("threads decode with a cache each over one copy of the weights") {
  Fixture f;
  const Dim tokens = Dim::symbol("tokens");
  const Var x = f.input_of(f.random({f.dtype, {1, 1, 32}}), Dims{1, tokens, 32});
  const auto project = [&] { return opr::reshape(opr::matmul(x, f.weight({32, 32})), {1, tokens, 2, 16}); };
  Vars operands{project()};
  for (const std::string kind : {"key", "value"}) {
    const Var past = opr::input(*f.graph, "past_" + kind, f.dtype, {1, Dim::symbol("past"), 2, 16});
    f.graph->add_output("present_" + kind, operands.emplace_back(opr::concat({past, project()}, 1)));
  }
  const GraphPtr graph = f.finish({opr::attention(operands, {})});
  std::vector<Tensors> steps{{f.random({f.dtype, {1, 50, 32}})}};
  while (steps.size() < 40) steps.push_back({f.random({f.dtype, {1, 1, 32}})});
  const GraphPtr stateful = passes::make_stateful({graph}, {.finds_caches = true})[0];
  check_threads_agree(passes::optimize(stateful), steps, GENERATE(1, 2));
}

TEST_CASE("any number of workers gives the reference's results") {
  Fixture f;
  const auto layer = [&](Var x, int64_t outputs, int64_t taps, int64_t stride, int64_t groups = 1) {
    return opr::convolution(
        x, f.weight({outputs, x.shape()[1].value() / groups, taps, taps}),
        {.strides = {stride, stride}, .pad_mode = schema::PadMode::SameUpper, .groups = groups});
  };
  const Var large = layer(layer(f.input({1, 3, 100, 92}), 16, 7, 2), 16, 3, 1);
  const Var middle = layer(layer(layer(large, 96, 1, 1), 96, 3, 2, 96), 24, 1, 1);
  const Var small = layer(layer(layer(middle, 64, 3, 4), 64, 3, 1), 520, 1, 1);
  const GraphPtr graph = f.finish({large, middle, small});
  const Tensors expected = f.run(graph);
  const GraphPtr optimized = passes::optimize(graph);
  for (const int workers : {2, 5, 14, 61}) {
    INFO(workers);
    runtime::Context context(open_model({optimized}, {.threads = workers}));
    check_close(results_of(context, f.inputs), expected);
  }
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
