#include "runtime/planning/algorithm_choice.h"

#include "dnn/cpu/host_device.h"
#include "schema/tensor.h"
#include "test/support/fixture.h"

namespace graven::test {
namespace {

using enum Strategy;

// Kernels report a made-up time, so that no test depends on a clock.
struct ScriptedStream final : dnn::Stream {
  void copy(void*, const void*, int64_t) override {}
  void synchronize() override {}
  double time(FunctionRef<void()> enqueue) override {
    ++timings;
    enqueue();
    return seconds;
  }

  double seconds = 0;
  int timings = 0;
};

template <int kSeconds, int kWorkspace = 0>
dnn::KernelPtr taking(const dnn::Problem&) {
  const auto run = [](const dnn::Call& call) {
    require(kSeconds > 0, "it fails");
    static_cast<ScriptedStream&>(call.stream).seconds = kSeconds;
  };
  return dnn::make_kernel(run, kWorkspace);
}

struct Chooser {
  std::string operator()(Strategy strategy, uint64_t workspace_limit = UINT64_MAX) {
    const dnn::Problem problem{.op = "Op", .param = schema::EmptyParam(), .outputs = {{}}, .device = &device};
    const ExecutionPolicy policy{.strategy = strategy, .workspace_limit = workspace_limit};
    return std::string(runtime::choose_algorithm(problem, policy, cache, stream).algorithm->name);
  }

  dnn::cpu::HostDevice device{"scripted",
                              {{"Op", "unsupported", [](const dnn::Problem&) { return dnn::KernelPtr(); }},
                               {"Op", "preferred", taking<5, 1000>},
                               {"Op", "racy", taking<2, 100>, /*reproducible=*/false},
                               {"Op", "failing", taking<0, 100>},
                               {"Op", "steady", taking<3, 100>},
                               {"Op", "naive", taking<1, 10>, true, /*naive=*/true}},
                              1};
  runtime::AlgorithmCache cache;
  ScriptedStream stream;
};

TEST_CASE("Heuristic follows the table and times nothing") {
  Chooser choose;
  CHECK(choose(Heuristic) == "preferred");
  CHECK(choose(Heuristic, 999) == "racy");
  CHECK(choose(Heuristic | Optimized, 99) == "naive");
  CHECK(choose(Heuristic | Profile) == "preferred");
  CHECK(choose.stream.timings == 0);
  CHECK_REFUSED(choose(Heuristic, 9), "no algorithm");
}

TEST_CASE("Profile picks the fastest that the policy allows, and skips one that fails") {
  CHECK(Chooser()(Profile) == "naive");
  CHECK(Chooser()(Profile | Optimized) == "racy");
  CHECK(Chooser()(Profile | Optimized | Reproducible) == "steady");
}

TEST_CASE("timings are cached, by what the policy allows") {
  Chooser choose;
  CHECK(choose(Profile | Optimized) == "racy");
  const int timings = choose.stream.timings;
  CHECK(choose(Profile | Optimized) == "racy");
  CHECK(choose(Heuristic | Profile) == "racy");
  CHECK(choose(Heuristic) == "preferred");
  CHECK(choose(Heuristic | Profile | Reproducible) == "preferred");
  CHECK(choose.stream.timings == timings);
}

}  // namespace
}  // namespace graven::test
