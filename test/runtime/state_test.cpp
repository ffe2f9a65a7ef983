#include "opr/state.h"

#include <graven/lite.hpp>

#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/reduce.h"
#include "passes/pipeline.h"
#include "passes/ports.h"
#include "serialization/model_file.h"
#include "test/support/fixture.h"
#include "test/support/gpu.h"

namespace graven::test {
namespace {

TEST_CASE("states advance together, only on success, per context, and are saved") {
  Fixture f;
  const Var a = opr::state(*f.graph, "a", Tensor::of<float>({1}, {0}));
  const Var b = opr::state(*f.graph, "b", Tensor::of<float>({1}, {1}));
  const Var scale = opr::state(*f.graph, "never updated", Tensor::of<float>({1}, {10}));
  opr::update(a, b);
  opr::update(b, a + b);
  const Var index = opr::input(*f.graph, "index", DType::Int64, {1});
  const std::string path = temporary_path("fibonacci.gvn");
  serialization::save({passes::optimize(f.finish({opr::gather(a * scale, index, 0), b}))}, path);

  const auto step = [](lite::Context& context, int64_t position = 0) {
    context.set_input("index", &position, {1});
    context.run();
    return std::pair(context.output("y0").values<float>()[0], context.output("y1").values<float>()[0]);
  };
  const lite::Model model = lite::Model::load(path);
  lite::Context first(model);
  for (auto expected : {std::pair(0.F, 1.F), {10, 1}, {10, 2}, {20, 3}}) CHECK(step(first) == expected);
  CHECK_REFUSED(step(first, 5), "out of range");
  first.save(path);

  lite::Context resumed(lite::Model::load(path));
  lite::Context fresh(model);
  CHECK(step(first) == std::pair(30.F, 5.F));
  CHECK(step(resumed) == std::pair(30.F, 5.F));
  CHECK(step(fresh) == std::pair(0.F, 1.F));
}

void check_cache(const std::string& device) {
  Fixture f;
  const Var rows = opr::input(*f.graph, "rows", f.dtype, {2, Dim::symbol("tokens")});
  const Var index = opr::input(*f.graph, "index", DType::Int64, {1});
  const Var present = opr::concat({opr::input(*f.graph, "past", f.dtype, {2, Dim::symbol("past")}), rows}, 1);
  f.graph->add_output("sum", opr::gather(opr::sum(present, {1}), index, 0));
  f.graph->add_output("present", present);
  const GraphPtr graph = passes::make_stateful({f.graph}, {.finds_caches = true})[0];
  const lite::Model model =
      lite::Model::load(serialization::dump({passes::optimize(graph)}), {.device = device});
  CHECK(model.states() == std::vector<std::string>{"past"});

  const auto append = [](lite::Context& context, float value, int64_t sample = 1) {
    const std::array values{-value, value};
    context.set_input("rows", values.data(), {2, 1});
    context.set_input("index", &sample, {1});
    context.run();
    return context.output("sum").values<float>()[0];
  };
  lite::Context context(model);
  CHECK_REFUSED(context.state("past"), "no run has given the state 'past' a value");
  for (int count = 1; count <= 100; ++count) CHECK(2 * append(context, count) == count * (count + 1));
  CHECK_REFUSED(append(context, 7, 2), "out of range");
  CHECK(context.length() == 100);
  lite::Context clone = context.clone();
  context.cut(2);
  CHECK(append(context, 10) == 13);
  CHECK(append(clone, 10) == 5060);
  CHECK(std::ranges::equal(context.state("past").values<float>(), std::array{-1, -2, -10, 1, 2, 10}));
  clone.set_state("past", context.state("past").tensor());
  CHECK(append(clone, 100, 0) == -113);
  CHECK_REFUSED(context.cut(4), "holds 3 positions");
  context.reset();
  CHECK(append(context, 5) == 5);
}

TEST_CASE("a cache is reset, cut, cloned, read and set through lite") {
  check_cache(GENERATE("cpu", "reference"));
}

TEST_CASE("a cache lives on the GPU", "[cuda]") {
  SKIP_WITHOUT_GPU();
  check_cache("cuda");
}

TEST_CASE("an update must suit its state") {
  Fixture f;
  const Var x = f.input({2});
  const Var kept = opr::state(*f.graph, "kept", f.random({f.dtype, {2}}));
  CHECK_REFUSED(opr::update(x, kept), "only a State can be updated");
  CHECK_REFUSED(opr::update(kept, f.input({3})), "has shape [3], expected [2]");
  opr::update(kept, x);
  CHECK_REFUSED(f.values_of(opr::update(kept, -x)), "State 'kept' is updated twice");
}

}  // namespace
}  // namespace graven::test
