#include <graven/lite.hpp>

#include "opr/elemwise.h"
#include "serialization/model_file.h"
#include "test/support/fixture.h"

namespace graven::test {
namespace {

std::vector<std::byte> doubling_model() {
  Fixture f;
  return serialization::dump(
      {f.finish({opr::input(*f.graph, "x", DType::Float32, {Dim::symbol("n"), 2}) * 2})});
}

TEST_CASE("lite describes a model and runs it, also after the model is freed") {
  std::optional<lite::Model> model = lite::Model::load(doubling_model());
  const lite::Port port = model->inputs().at(0);
  CHECK((std::string(port.name) == "x" && port.rank == 2 && port.shape[0] == -1 && port.shape[1] == 2));
  lite::Context context(*model);
  model.reset();

  const float x[] = {1, 2, 3, 4};
  context.set_input("x", x, {2, 2});
  context.run();
  CHECK(std::ranges::equal(context.output("y0").values<float>(), std::array{2, 4, 6, 8}));
  CHECK_THROWS_AS(context.output("y0").values<double>(), std::invalid_argument);

  float y[4] = {};
  context.set_output_buffer("y0", y, sizeof(y) - 1);
  CHECK_REFUSED(context.run(), "takes 16 bytes, but its buffer has 15");
  context.set_output_buffer("y0", y, sizeof(y));
  context.run();
  CHECK((y[3] == 8 && context.output("y0").values<float>().data() == y));
}

TEST_CASE("the C API reports faults by status and message") {
  graven_model* none = nullptr;
  CHECK(graven_model_load("absent.gvn", nullptr, &none) == GRAVEN_REFUSED);
  CHECK_THAT(graven_last_error(), GRAVEN_CONTAINS("absent.gvn"));
  CHECK(graven_model_load(nullptr, nullptr, &none) == GRAVEN_MISUSE);
  CHECK(graven_context_run(nullptr) == GRAVEN_MISUSE);
  CHECK_REFUSED(lite::Model::load(doubling_model(), {.device = "abacus"}), "unknown device 'abacus'");

  const lite::Model model = lite::Model::load(doubling_model());
  graven_port port{};
  CHECK(graven_model_output(model.get(), 1, &port) == GRAVEN_MISUSE);
  lite::Context context(model);
  const int32_t integers[2] = {};
  CHECK_REFUSED(context.set_input("x", integers, {1, 2}), "is int32");
  CHECK_REFUSED(context.set_input<float>("x", nullptr, {1, 2}), "has no data");
  CHECK_REFUSED(context.set_input<float>("x", nullptr, {-1, 2}), "negative");
  CHECK_REFUSED(context.run(), "input 'x' (float32[n, 2]) was not given");
}

}  // namespace
}  // namespace graven::test
