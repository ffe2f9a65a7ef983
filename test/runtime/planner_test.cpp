#include "runtime/planning/planner.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/normalization.h"
#include "opr/source.h"
#include "runtime/context.h"
#include "test/support/fixture.h"

namespace graven::test {
namespace {

// Equal layers over a cache that grows, as in a decoder.
struct Decoder : Fixture {
  static constexpr int64_t kLayers = 6, kWidth = 16;

  Decoder() {
    Var x = input_of(random({dtype, {1, kWidth}}), Dims{Dim::symbol("new"), kWidth});
    const Var past = input_of(random({dtype, {5, kWidth}}), Dims{Dim::symbol("past"), kWidth});
    for (int layer = 0; layer < kLayers; ++layer) {
      const Var keys = opr::concat({past, opr::matmul(x, weight({kWidth, kWidth}))}, 0);
      x = opr::matmul(opr::softmax(opr::matmul(x, keys, {.transpose_b = true})), keys);
    }
    model = std::make_shared<runtime::Model>(finish({x}), dnn::open_device({}));
    stream = model->device().make_stream();
    planner.emplace(*model, 0, *stream);
  }

  const runtime::Plan& plan(int64_t fresh, int64_t past) {
    return planner->plan_for({fresh, past}, weights, {});
  }

  std::set<const runtime::BoundKernel*> kernels(int64_t fresh, int64_t past) {
    std::set<const runtime::BoundKernel*> distinct;
    for (const runtime::Step& step : plan(fresh, past).steps) distinct.insert(step.bound);
    return distinct;
  }

  runtime::ModelPtr model;
  std::unique_ptr<dnn::Stream> stream;
  std::optional<runtime::Planner> planner;
  runtime::WeightCache::Pin weights;
};

TEST_CASE_METHOD(Decoder,
                 "equal layers share their kernels, and a new length keeps those that it does not change") {
  constexpr size_t kWithoutWeights = 4;
  std::set<const runtime::BoundKernel*> all = kernels(1, 5);
  CHECK(all.size() == kLayers + kWithoutWeights);
  all.merge(kernels(1, 6));
  CHECK(all.size() == kLayers + 2 * kWithoutWeights);
}

TEST_CASE_METHOD(Decoder, "a growing length seldom moves a tensor, and a shorter one never") {
  std::set<std::shared_ptr<const runtime::MemoryLayout>> layouts;
  for (int64_t past = 100; past < 400; ++past) layouts.insert(plan(1, past).layout);
  CHECK(layouts.size() < 10);
  const size_t count = layouts.size();
  for (int64_t past = 40; past < 100; ++past) layouts.insert(plan(1, past).layout);
  CHECK(layouts.size() == count);
}

TEST_CASE_METHOD(Decoder, "plans are bounded by their bytes, not by their count") {
  for (int64_t past = 0; past < 200; ++past) plan(1, past);
  CHECK(planner->plan_count() == 200);
  for (int64_t past = 200; past < 3000; ++past) plan(1, past);
  CHECK(planner->plan_count() < 2000);
}

TEST_CASE_METHOD(Decoder, "shapes in any order give what a fresh context gives, also after a refused one") {
  runtime::Context context(model);
  std::mt19937 numbers(1);
  for (int run = 0; run < 60; ++run) {
    inputs = {random({dtype, {1 + static_cast<int64_t>(numbers() % 9), kWidth}}),
              random({dtype, {static_cast<int64_t>(numbers() % 70), kWidth}})};
    context.set_input(0, inputs[0]);
    if (run % 7 == 0) {
      context.set_input(1, dtype, Shape{int64_t{1} << 35, kWidth}, inputs[0].data());
      CHECK_THROWS_AS(context.run(), Error);
    }
    context.set_input(1, inputs[1]);
    context.run();
    CHECK(Tensors{context.share_output(0)} == Fixture::run(graph, "cpu"));
  }
}

}  // namespace

}  // namespace graven::test
