#include <filesystem>
#include <fstream>
#include <graven/lite.hpp>
#include <sstream>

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

TEST_CASE("lite owns a model's weights, unless it is asked to map the file") {
  Fixture f;
  const std::string path = temporary_path("owned.gvn");
  serialization::save({f.finish({f.constant(Tensor::of<float>({2}, {5, 6}))})}, path);
  const bool maps = GENERATE(false, true);
  lite::Context context(lite::Model::load(path, {.map_file = maps}));
  std::ostringstream mappings;
  mappings << std::ifstream("/proc/self/maps").rdbuf();
  REQUIRE((mappings.str().find(path) != std::string::npos) == maps);
  if (!maps) std::filesystem::resize_file(path, 0);
  context.run();
  CHECK(std::ranges::equal(context.output("y0").values<float>(), std::array{5, 6}));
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

TEST_CASE("the options of earlier and later versions are understood") {
  const std::vector<std::byte> bytes = doubling_model();
  struct {
    graven_options known = GRAVEN_OPTIONS_INIT;
    int64_t later = 0;
  } options;
  const auto load_with_size = [&](size_t size) {
    options.known.size = size;
    graven_model* model = nullptr;
    const graven_status status = graven_model_load_memory(bytes.data(), bytes.size(), &options.known, &model);
    graven_model_free(model);
    return status;
  };
  CHECK(load_with_size(0) == GRAVEN_MISUSE);
  CHECK(load_with_size(sizeof(options)) == GRAVEN_OK);
  options.later = 1;
  CHECK(load_with_size(sizeof(options)) == GRAVEN_REFUSED);
  options.known.memory_limit = -1;
  CHECK(load_with_size(offsetof(graven_options, memory_limit)) == GRAVEN_OK);
  CHECK(load_with_size(sizeof(graven_options)) == GRAVEN_REFUSED);
}

TEST_CASE("lite keeps to a memory limit") {
  lite::Context context(lite::Model::load(doubling_model(), {.threads = 1, .memory_limit = 100000}));
  const std::vector<float> x(40000);
  context.set_input("x", x.data(), {20000, 2});
  CHECK_REFUSED(context.run(), "beyond the memory limit of 100000 bytes");
  context.set_input("x", x.data(), {100, 2});
  CHECK_NOTHROW(context.run());
}

}  // namespace
}  // namespace graven::test
