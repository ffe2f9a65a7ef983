#include "loader/open.h"
#include "opr/elemwise.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/normalization.h"
#include "opr/reduce.h"
#include "opr/sampling.h"
#include "opr/source.h"
#include "opr/state.h"
#include "runtime/evaluate.h"
#include "runtime/planning/arena_planner.h"
#include "test/support/fixture.h"

namespace graven::test {
namespace {

using runtime::Context;

constexpr int64_t kMebibyte = 1 << 20;

runtime::ModelPtr limited(const GraphPtr& graph, int64_t bytes) {
  return open_model({graph}, {.threads = 1, .memory_limit = bytes});
}

void run(Context& context, const Tensor& input) {
  context.set_input(0, input);
  context.run();
}

Var rows_input(Fixture& f, int64_t columns) {
  return opr::input(*f.graph, "x", DType::Float32, {Dim::symbol("rows"), columns});
}

Tensor ones(int64_t rows, int64_t columns) {
  return Tensor::filled({DType::Float32, {rows, columns}}, 1);
}

TEST_CASE("the memory limit is shared by a model's contexts, and a refused one stays usable") {
  Fixture f;
  const Var sums = opr::sum(opr::softmax(rows_input(f, 256), 1), {0});
  const runtime::ModelPtr model = limited(f.finish({sums}), kMebibyte);
  Context context(model);
  CHECK_REFUSED(run(context, ones(1025, 256)),
                "its result would take 1049600 bytes, beyond the memory limit of 1048576 bytes");
  {
    Context other(model);
    run(other, ones(600, 256));
    CHECK_REFUSED(run(context, ones(600, 256)), "the arena would take");
  }
  run(context, ones(600, 256));
  CHECK(context.share_output(0) == Tensor::filled({DType::Float32, {256}}, 600.0 / 256));
}

TEST_CASE("outputs that the caller keeps do not count against the memory limit") {
  Fixture f;
  Context context(limited(f.finish({rows_input(f, 256) * 2}), kMebibyte));
  Tensors kept;
  for (int i = 0; i < 4; ++i) {
    run(context, ones(600, 256));
    kept.push_back(context.share_output(0));
  }
  CHECK(kept[0] == kept[3]);
}

TEST_CASE("packed weights, widened weights and states count against the memory limit") {
  Fixture packed;
  Context context(
      limited(packed.finish({opr::matmul(rows_input(packed, 600), packed.weight({600, 600}))}), kMebibyte));
  CHECK_REFUSED(run(context, ones(8, 600)), "packed weights would take");

  Fixture half(DType::Float16);
  CHECK_REFUSED(limited(half.finish({half.input({1}) + half.weight({3000})}), 10000), "float16 weight");

  Fixture stateful;
  const Var state = opr::state(*stateful.graph, "s", ones(1100, 256));
  CHECK_REFUSED(Context(limited(stateful.finish({state}), kMebibyte)), "the states would take");
  CHECK_REFUSED(limited(stateful.graph, -1), "negative");
}

TEST_CASE("tables that outgrow their tensors are refused before they are made") {
  Fixture f;
  const opr::Resize::Param param{
      .axis = 1, .interpolation = schema::Interpolation::Linear, .scale = 1e-9, .antialias = true};
  const GraphPtr graph = f.finish({apply<opr::Resize>(param, {rows_input(f, 4)}, {2})});
  Context context(limited(graph, kMebibyte));
  CHECK_REFUSED(run(context, ones(1, 4)), "its table of taps would take");
  Context plain(open_model({graph}, {.name = "reference", .memory_limit = kMebibyte}));
  CHECK_REFUSED(run(plain, ones(1, 4)), "its workspace would take");
}

TEST_CASE("without a limit, what cannot fit the machine is refused before any work") {
  Fixture f;
  const Var huge = opr::broadcast_to(f.input({1}), {kMaxElements});
  CHECK_REFUSED(f.run(f.finish({opr::sum(huge, {0})}), "cpu"), "beyond this machine's memory");
  CHECK_REFUSED(runtime::Evaluator().value_of(opr::broadcast_to(f.weight({1}), {1 << 30})),
                "too large to compute at compile time");
}

TEST_CASE("ranks, element counts, arenas and symbols have limits") {
  Graph graph;
  const auto input = [&](Dims shape) {
    return opr::input(graph, std::to_string(graph.nodes().size()), DType::Float32, std::move(shape));
  };
  CHECK_REFUSED(input(Dims(kMaxRank + 1, 1)), "rank 13 exceeds the limit of 12");
  CHECK_REFUSED(input({INT64_MAX, INT64_MAX}), "exceeds the limit of 1099511627776 elements");
  CHECK_REFUSED(input({Dim::symbol("n"), kMaxElements, 0, 2}), "exceeds the limit of 1099511627776 elements");

  runtime::ArenaPlanner arena;
  arena.allocate(kMaxBytes);
  CHECK_REFUSED(arena.allocate(1), "the arena exceeds the limit");

  for (size_t i = 0; i <= kMaxSymbols; ++i)
    graph.add_output(std::to_string(i), input({Dim::symbol(fmt::format("n{}", i))}));
  CHECK_REFUSED(runtime::Schedule(graph), "exceeds the limit of 4096 symbolic dimensions");
}

TEST_CASE("an input's extent cannot take exponential time to evaluate") {
  Fixture f;
  Dim extent = Dim::symbol("n");
  for (int i = 0; i < 60; ++i) extent = floor_div(extent + 7, extent + 1);
  const Var x = f.input_of(f.random({f.dtype, {1, 9}}), Dims{Dim::symbol("n"), extent});
  CHECK_REFUSED(f.run(f.finish({x})), "axis 1 of input");
}

}  // namespace
}  // namespace graven::test
