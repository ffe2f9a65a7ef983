#include "runtime/planning/algorithm_choice.h"

#include "dnn/cpu/host_device.h"
#include "runtime/planning/fusion_choice.h"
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
    seconds = 0;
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
    static_cast<ScriptedStream&>(call.stream).seconds += kSeconds;
  };
  return dnn::make_kernel(run, kWorkspace);
}

struct Chooser {
  std::string operator()(Strategy strategy, uint64_t workspace_limit = UINT64_MAX) {
    const ExecutionPolicy policy{.strategy = strategy, .workspace_limit = workspace_limit};
    return std::string(runtime::choose_algorithm(problem(), policy, cache, stream).algorithm->name);
  }

  dnn::Problem problem() const {
    return {.op = "Op",
            .param = schema::EmptyParam(),
            .inputs = {{DType::Float32, {rows, 8}}},
            .outputs = {{DType::Float32, {rows, 8}}},
            .constants = Tensors(1),
            .device = &device};
  }

  int64_t rows = 100;
  dnn::cpu::HostDevice device{
      "scripted",
      {.algorithms = {{"Op", "unsupported", [](const dnn::Problem&) { return dnn::KernelPtr(); }},
                      {"Op", "preferred", taking<5, 1000>},
                      {"Op", "racy", taking<2, 100>, /*reproducible=*/false},
                      {"Op", "failing", taking<0, 100>},
                      {"Op", "steady", taking<3, 100>},
                      {"Op", "naive", taking<1, 10>, true, /*naive=*/true}}},
      {}};
  runtime::TuningRecords cache;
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

TEST_CASE("a record serves neighbouring sizes, unless they may be timed themselves") {
  Chooser choose;
  REQUIRE(choose(Profile | Optimized) == "racy");
  for (const auto& [rows, expected] :
       {std::pair(70, "racy"), {150, "racy"}, {60, "preferred"}, {160, "preferred"}}) {
    choose.rows = rows;
    CHECK(choose(Heuristic | Profile) == expected);
  }
  const int timings = choose.stream.timings;
  choose.rows = 101;
  choose(Profile | Optimized);
  CHECK(choose.stream.timings > timings);
}

TEST_CASE("the nearest record serves, and only for weights of the same shape") {
  runtime::TuningRecords records;
  records.insert("MatMul 1f [] float32[100, 64] const float32[64, 64]", "small");
  records.insert("MatMul 1f [] float32[140, 64] const float32[64, 64]", "large");
  const auto find = [&](const std::string& key) {
    return records.find(key, {.strategy = Heuristic | Profile}).value_or("none");
  };
  CHECK(find("MatMul 1f [] float32[110, 64] const float32[64, 64]") == "small");
  CHECK(find("MatMul 1f [] float32[125, 64] const float32[64, 64]") == "large");
  CHECK(find("MatMul 1f [] float32[100, 64] const float32[64, 65]") == "none");
  CHECK(find("MatMul 2f [] float32[100, 64] const float32[64, 64]") == "none");
}

TEST_CASE("a fusion is timed against its parts, and the record overrules its rule") {
  Chooser choose;
  const dnn::Fusion fusion{{choose.problem(), choose.problem()}, {std::nullopt, 0}};
  const auto is_fused = [&](const dnn::FusionRule& rule, Strategy strategy) {
    return runtime::choose_fusion(rule, fusion, {.strategy = strategy}, choose.cache, choose.stream) !=
           nullptr;
  };
  // The parts take 2 seconds each.
  const dnn::FusionRule slow{.name = "slow",
                             .create = [](const dnn::Fusion& whole) { return taking<5>(whole[0]); }};
  const dnn::FusionRule modest{.name = "modest",
                               .create = [](const dnn::Fusion& whole) { return taking<3>(whole[0]); },
                               .pays = [](const dnn::Fusion&) { return false; }};
  CHECK(is_fused(slow, Heuristic | Profile));
  CHECK(!is_fused(modest, Heuristic | Profile));
  for (const Strategy strategy : {Profile | Optimized, Heuristic | Profile}) {
    CHECK(!is_fused(slow, strategy));
    CHECK(is_fused(modest, strategy));
  }
}

}  // namespace
}  // namespace graven::test
