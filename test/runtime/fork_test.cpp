#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "loader/open.h"
#include "opr/elemwise.h"
#include "opr/matmul.h"
#include "opr/source.h"
#include "test/support/fixture.h"

namespace graven::test {
namespace {

// A child that hangs is ended by its alarm.
bool holds_in_child(FunctionRef<bool()> condition) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(condition() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

std::atomic<bool> is_packing;

struct PacksSlowly final : dnn::Kernel {
  void prepare(dnn::Weights& weights, dnn::Stream&) override {
    packed = weights.pack(1, "slow", sizeof(float), [](const void*, void* target) {
      is_packing = true;
      is_packing.notify_all();
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      *static_cast<float*>(target) = 7;
    });
  }
  void run(const dnn::Call& call) override { *call.out<float>() = *static_cast<const float*>(packed); }

  const void* packed = nullptr;
};

Tensor output_of(runtime::Context& context, const Tensor& input) {
  context.set_input(0, input);
  context.run();
  return context.share_output(0);
}

TEST_CASE("a child that is forked while another thread packs weights can run the model") {
  Fixture f;
  const auto create = [](const dnn::Problem&) -> dnn::KernelPtr { return std::make_unique<PacksSlowly>(); };
  const runtime::ModelPtr model =
      open_model({f.finish({f.input({1}) - f.weight({1})})}, {.algorithms = {{"Elemwise", "slow", create}}});
  const auto runs = [&] {
    runtime::Context context(model);
    return output_of(context, f.inputs[0]).to_vector<double>()[0] == 7;
  };
  const std::jthread packer(runs);
  is_packing.wait(false);
  CHECK(holds_in_child(runs));
}

TEST_CASE("a child that is forked while another thread names extents can name its own") {
  const std::jthread other([](const std::stop_token& stop) {
    while (!stop.stop_requested()) Dim::symbol("of the thread");
  });
  for (int turn = 0; turn < 30; ++turn)
    REQUIRE(holds_in_child([] { return Dim::symbol("of the child").name() == "of the child"; }));
}

TEST_CASE("a forked child can run and free a context that has workers") {
  Fixture f;
  const GraphPtr graph = f.finish({opr::matmul(f.input({300, 200}), f.weight({200, 100}))});
  std::optional<runtime::Context> context(open_model({graph}, {.threads = 3}));
  const Tensor expected = output_of(*context, f.inputs[0]);
  const bool runs = GENERATE(false, true);
  CHECK(holds_in_child([&] {
    const bool agrees = !runs || output_of(*context, f.inputs[0]) == expected;
    context.reset();
    return agrees;
  }));
}

}  // namespace
}  // namespace graven::test
