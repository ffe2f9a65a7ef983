#include "compiler/compile.h"
#include "compiler/link.h"
#include "graven/lite.hpp"
#include "opr/elemwise.h"
#include "opr/state.h"
#include "test/support/fixture.h"

namespace graven::test {
namespace {

// Adds its input, times a factor, to the state "total".
std::string accumulator(const std::string& name, double factor) {
  const auto graph = std::make_shared<Graph>();
  const Var total = opr::state(*graph, "total", Tensor::filled({DType::Float32, {1}}, 0));
  graph->add_output("y", opr::update(total, total + opr::input(*graph, "x", DType::Float32, {1}) * factor));
  compiler::compile(graph, temporary_path(name), {.metadata = {{"factor", fmt::format("{}", factor)}}});
  return temporary_path(name);
}

TEST_CASE("the entry points of one file share their state through lite") {
  const std::string path = temporary_path("both.gvn");
  compiler::link({{"up", accumulator("up.gvn", 10)}, {"down", accumulator("down.gvn", -1)}}, path);
  const lite::Model up = lite::Model::load(path);
  CHECK(up.entry_points() == std::vector<std::string>{"up", "down"});
  CHECK(up.metadata("factor") == "10");
  CHECK(up.metadata("down.factor") == "-1");
  CHECK(!up.metadata("author"));
  CHECK_THROWS_WITH(up.entry_point("left"), Catch::Contains("it has 'up', 'down'"));

  const float one = 1;
  const auto step = [&](lite::Context& context) {
    context.set_input("x", &one, {1});
    context.run();
    return context.output("y").values<float>()[0];
  };
  lite::Context first(up);
  lite::Context second(up.entry_point("down"), first);
  lite::Context apart(up.entry_point("down"));
  CHECK(step(first) == 10);
  CHECK(step(second) == 9);
  CHECK(step(first) == 19);
  CHECK(step(apart) == -1);
  CHECK_THROWS_WITH(lite::Context(lite::Model::load(path), first), Catch::Contains("one loaded file"));

  second.save(path);
  lite::Context resumed(lite::Model::load(path).entry_point("down"));
  CHECK(step(resumed) == 18);
}

}  // namespace

}  // namespace graven::test
