// Builds a graph in C++, saves it, and runs the file through the C++ wrapper. Usage: build_and_run OUT.gvn
#include <graven/graven.h>

#include <graven/lite.hpp>

namespace {

// Two layers that compute exclusive or.
void save_model(const std::string& path) {
  using namespace graven;
  const auto graph = std::make_shared<Graph>();
  const auto weights = [&](const Shape& shape, const std::vector<float>& values) {
    return opr::constant(*graph, Tensor::of(shape, values));
  };
  const Var x = opr::input(*graph, "x", DType::Float32, {Dim::symbol("batch"), 2});
  const Var hidden = opr::relu(opr::matmul(x, weights({2, 2}, {1, 1, 1, 1})) + weights({2}, {0, -1}));
  graph->add_output("y", opr::matmul(hidden, weights({2, 1}, {1, -2})));
  compiler::compile(graph, path);
}

// This part needs only libgraven_lite.
void run_model(const std::string& path) {
  graven::lite::Context context(graven::lite::Model::load(path));
  const float x[4][2] = {{0, 0}, {0, 1}, {1, 0}, {1, 1}};
  float y[4];
  context.set_input("x", &x[0][0], {4, 2});
  context.set_output_buffer("y", y, sizeof(y));
  context.run();
  for (int row = 0; row < 4; ++row) fmt::print("{} xor {} = {}\n", x[row][0], x[row][1], y[row]);
}

}  // namespace

int main(int argc, char** argv) try {
  graven::require(argc == 2, "usage: build_and_run OUT.gvn");
  save_model(argv[1]);
  run_model(argv[1]);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
