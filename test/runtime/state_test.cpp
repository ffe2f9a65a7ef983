#include "opr/state.h"

#include <graven/lite.hpp>

#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "passes/pipeline.h"
#include "serialization/model_file.h"
#include "test/support/fixture.h"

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
