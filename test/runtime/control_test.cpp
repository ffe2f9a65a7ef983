#include <thread>

#include "opr/control_builders.h"
#include "opr/elemwise.h"
#include "opr/source.h"
#include "opr/state.h"
#include "runtime/context.h"
#include "serialization/model_file.h"
#include "test/support/allocations.h"
#include "test/support/fixture.h"
#include "test/support/gpu.h"

namespace graven::test {
namespace {

struct Counter : Fixture {
  // Adds 1 to x as often as the second input says.
  GraphPtr build() {
    const Var x = input_of(Tensor::filled({dtype, {3}}, 0));
    const Var limit = input_of(Tensor::of<int64_t>({}, {10}));
    const auto step = [](opr::Body&, Var, const Vars& carried) { return opr::Iteration{{carried[0] + 1.0}}; };
    return finish(opr::while_loop(*graph, {limit}, {x}, step));
  }

  void check_cancelling(const std::string& device) {
    runtime::Context context(std::make_shared<runtime::Model>(build(), dnn::open_device({device})));
    const Tensor forever = Tensor::of<int64_t>({}, {INT64_MAX});
    context.set_input(0, inputs[0]);
    context.set_input(1, forever);
    std::atomic<bool> has_started = false;
    context.between_iterations([&] { has_started = true; });
    std::jthread other([&] {
      while (!has_started) std::this_thread::yield();
      context.cancel();
    });
    CHECK_REFUSED(context.run(), "the run was cancelled");
    other.join();

    context.cancel();
    context.set_input(1, inputs[1]);
    context.run();
    CHECK(context.share_output(0).to_vector<double>() == std::vector{10.0, 10.0, 10.0});
  }
};

TEST_CASE_METHOD(Counter, "another thread can cancel an endless loop") {
  check_cancelling("cpu");
}

TEST_CASE_METHOD(Counter, "another thread can cancel an endless loop on the GPU", "[cuda]") {
  SKIP_WITHOUT_GPU();
  check_cancelling("cuda");
}

TEST_CASE_METHOD(Counter, "a loop allocates nothing, however long it runs") {
  runtime::Context context(std::make_shared<runtime::Model>(build(), dnn::open_device({})));
  const Tensor many = Tensor::of<int64_t>({}, {10'000});
  context.set_input(0, inputs[0]);
  context.set_input(1, inputs[1]);
  context.run();
  context.set_input(1, many);
  CHECK(allocations_in([&] { context.run(); }) == 0);
  CHECK(context.share_output(0).to_vector<double>()[0] == 10'000);
}

Vars nested_branches(Var condition, Var x, size_t depth) {
  if (depth == 0) return {-x};
  return opr::if_then_else(
      condition,
      [&](opr::Body& body) { return nested_branches(body.capture(condition), body.capture(x), depth - 1); },
      [&](opr::Body& body) { return Vars{body.capture(x)}; });
}

TEST_CASE_METHOD(Fixture, "control flow nests up to the limit") {
  const Var condition = input_of(Tensor::filled({DType::Bool, {}}, 1));
  const Var x = input_of(Tensor::of<float>({}, {2}));
  CHECK_REFUSED(nested_branches(condition, x, kMaxNesting + 1), "nested more than 64 deep");
  const GraphPtr loaded =
      serialization::load(serialization::dump({finish(nested_branches(condition, x, kMaxNesting))})).graph;
  CHECK(run(loaded, "cpu")[0].to_vector<double>() == std::vector{-2.0});
}

TEST_CASE_METHOD(Fixture, "a body reads a state, but holds none") {
  const Var condition = input_of(Tensor::filled({DType::Bool, {}}, 1));
  const Var total = opr::state(*graph, "total", Tensor::of<float>({}, {3}));
  const auto doubled = [&](opr::Body& body) { return Vars{body.capture(total) * 2.0}; };
  const auto with_state = [&](opr::Body& body) {
    return Vars{opr::state(body.graph(), "own", Tensor::of<float>({}, {0}))};
  };
  CHECK_REFUSED(opr::if_then_else(condition, doubled, with_state), "must be made outside its body");
  CHECK(values_of(opr::update(total, opr::if_then_else(condition, doubled, doubled)[0])) == std::vector{6.0});
}

}  // namespace
}  // namespace graven::test
