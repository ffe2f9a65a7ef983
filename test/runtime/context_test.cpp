#include "runtime/context.h"

#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/reduce.h"
#include "passes/pipeline.h"
#include "runtime/planning/arena_planner.h"
#include "test/support/allocations.h"
#include "test/support/samples.h"

namespace graven::test {
namespace {

using runtime::Context;

runtime::ModelPtr on_cpu(const GraphPtr& graph) {
  return std::make_shared<runtime::Model>(graph, dnn::open_device({"cpu", 2}));
}

void feed(Context& context, const Tensors& inputs) {
  for (size_t index = 0; index < inputs.size(); ++index) context.set_input(index, inputs[index]);
}

Var batched_input(Fixture& f, Shape shape) {
  Dims declared = to_dims(shape);
  declared[0] = Dim::symbol("batch");
  return f.input_of(f.random({f.dtype, std::move(shape)}), declared);
}

GraphPtr small_network(Fixture& f) {
  const Var x = opr::convolution(batched_input(f, {2, 16, 20, 20}), f.weight({32, 16, 3, 3}));
  return passes::optimize(f.finish({opr::matmul(opr::mean(opr::relu(x), {2, 3}), f.weight({32, 5}))}));
}

TEST_CASE("a repeated run of any operator allocates nothing") {
  for (const Sample& sample : samples()) {
    Fixture f;
    const Var output = sample(f);
    INFO(output.node->type->name);
    Context context(on_cpu(f.finish({output})));
    feed(context, f.inputs);
    context.run();
    CHECK(allocations_in([&] { context.run(); }) == 0);
  }
}

TEST_CASE("returning to a known shape allocates nothing") {
  Fixture f;
  Context context(on_cpu(small_network(f)));
  const Tensors batches{f.random({f.dtype, {1, 16, 20, 20}}), f.inputs[0]};
  const auto alternate = [&] {
    for (const Tensor& batch : batches) {
      context.set_input(0, batch);
      context.run();
    }
  };
  CHECK(allocations_in(alternate) > 0);
  CHECK(allocations_in(alternate) == 0);
  check_close({context.share_output(0)}, f.run(f.graph));
}

TEST_CASE("a chain of elementwise nodes works in place") {
  Fixture f;
  Var x = f.input({100000});
  for (int i = 0; i < 6; ++i) x = opr::tanh(x);
  Context context(on_cpu(f.finish({x})));
  feed(context, f.inputs);
  context.run();
  CHECK(context.arena_bytes() < 420000);
  check_close({context.share_output(0)}, f.run(f.graph));
}

TEST_CASE("a value that is still needed, or read in another role, is not overwritten") {
  Fixture f;
  const Var a = opr::exp(f.input({40, 40}));
  const Var column = opr::reshape(opr::sum(a, {1}), {40, 1});
  const Var b = opr::tanh(opr::reshape(a, {1600}));
  const Var square = opr::sigmoid(opr::reshape(b, {40, 40}) + a);
  const Var product = apply<opr::MatMul>({}, {square, f.weight({40, 40}), f.weight({40}), square});
  const GraphPtr graph = f.finish({-(product * column)});
  check_close(f.run(graph, "cpu"), f.run(graph));
}

TEST_CASE("live arena blocks never overlap, and start on a cache line of a GPU") {
  std::mt19937 random(1);
  runtime::ArenaPlanner arena;
  std::vector<runtime::ArenaPlanner::Block> live;
  for (int step = 0; step < 3000; ++step) {
    const auto block = arena.allocate(1 + static_cast<int64_t>(random() % 5000));
    REQUIRE(std::ranges::none_of(live, [&](const auto& other) {
      return block.offset < other.offset + other.bytes && other.offset < block.offset + block.bytes;
    }));
    REQUIRE(block.offset % 128 == 0);
    live.push_back(block);
    if (live.size() <= 10) continue;
    std::swap(live[random() % live.size()], live.back());
    arena.release(live.back());
    live.pop_back();
  }
  CHECK(arena.total_bytes() < 2 * 11 * 5000);
}

TEST_CASE("outputs may be inputs, constants, views or each other") {
  Fixture f;
  const Var x = f.input({2, 3});
  const Var w = f.weight({300});
  const Var y = opr::exp(x);
  const Tensors out = f.run(f.finish({x, opr::reshape(w, {3, 100}), opr::reshape(y, {6}), y, y}), "cpu");
  CHECK((out[0] == f.inputs[0] && out[1] == w.constant().reshaped({3, 100})));
  CHECK((out[2] == out[3].reshaped({6}) && out[3] == out[4]));
}

TEST_CASE("an output may be fed back, or written over its input") {
  Fixture f;
  const Var x = f.input_of(Tensor::of<float>({2, 2}, {1, 2, 3, 4}));
  Context context(on_cpu(f.finish({opr::transpose(x, {1, 0})})));
  feed(context, f.inputs);
  for (int run = 0; run < 3; ++run) {
    context.run();
    context.set_input(0, f.dtype, context.output(0).desc.shape, context.output(0).data);
  }
  const Tensor kept = context.share_output(0);
  std::array<float, 4> both{5, 6, 7, 8};
  context.set_input(0, f.dtype, Shape{2, 2}, both.data());
  context.set_output_buffer(0, both.data(), sizeof(both));
  context.run();
  CHECK(both == std::array<float, 4>{5, 7, 6, 8});
  CHECK(kept == Tensor::of<float>({2, 2}, {1, 3, 2, 4}));
}

TEST_CASE("what could not be proved is checked when inputs are bound") {
  Fixture f;
  const Var a = batched_input(f, {4});
  const Var b = batched_input(f, {4});
  const Graph::Scope scope(*f.graph, {{"pairs"}});
  Context context(on_cpu(f.finish({opr::reshape(a + b, {-1, 2})})));
  const Tensor odd = f.random({f.dtype, {3}});
  feed(context, {odd, f.inputs[1]});
  CHECK_REFUSED(context.run(), "dimension 'batch' is 4 on axis 0 of input 'x1', but 3 before it");
  feed(context, {odd, odd});
  CHECK_REFUSED(context.run(), "Reshape 'pairs': cannot reshape [3] to [1, 2]");
  CHECK_REFUSED(context.output(0), "no outputs");
  feed(context, f.inputs);
  context.run();
  CHECK(context.output(0).desc.shape == Shape{2, 2});
}

TEST_CASE("a symbol bound by data starts a new stage") {
  Fixture f;
  const Var x = f.input_of(Tensor::of<float>({4}, {1, 2, 3, 4})) * 2;
  const Var count = f.input_of(Tensor::of<int64_t>({}, {0})) + 1;
  const Var kept = opr::truncate(x + 1, count, Dim::symbol("kept"));
  Context context(on_cpu(f.finish({kept, opr::sum(kept, {0}) + x})));
  for (int64_t rows : {3, 0, 4}) {
    const Tensors inputs{f.inputs[0], Tensor::of<int64_t>({}, {rows - 1})};
    feed(context, inputs);
    context.run();
    CHECK(context.output(0).desc.shape == Shape{rows});
    CHECK(context.share_output(1).to_vector<int64_t>()[0] == rows * (rows + 2) + 2);
  }
  const Tensor too_many = Tensor::of<int64_t>({}, {4});
  context.set_input(1, too_many);
  CHECK_REFUSED(context.run(), "cannot keep 5 of 4 rows");
}

}  // namespace
}  // namespace graven::test
