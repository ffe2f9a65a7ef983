#pragma once

#include <random>

#include "dnn/device.h"
#include "graph/graph.h"
#include "test/support/catch.h"

namespace graven::test {

// Builds a graph together with seeded values for its inputs.
class Fixture {
 public:
  explicit Fixture(DType default_dtype = DType::Float32, uint64_t seed = 1)
      : dtype(default_dtype), random_(seed) {}

  // Uniform in [low, high); integers are rounded down, and bools are even odds.
  Tensor random(const TensorDesc& desc, double low = -1, double high = 1);

  Var input(const Shape& shape, double low = -1, double high = 1) {
    return input_of(random({dtype, shape}, low, high));
  }
  // `declared` may hold symbols.
  Var input_of(const Tensor& value, const std::optional<Dims>& declared = std::nullopt);
  Var weight(const Shape& shape, double low = -1, double high = 1) {
    return constant(random({dtype, shape}, low, high));
  }
  Var constant(const Tensor& value);

  // Makes these the outputs, named y0, y1, ...
  GraphPtr finish(const Vars& outputs);
  // Of this graph or of a rewritten one, on the values of the inputs.
  Tensors run(const GraphPtr& any_graph, const std::string& device = "reference") const;
  // Finishes with one output, and gives its values on the reference device.
  std::vector<double> values_of(Var output);

  DType dtype;
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  Tensors inputs;

 private:
  std::mt19937_64 random_;
};

// The relative L2 error. It is infinite if the types differ, or if an infinity or a NaN is not matched.
double relative_error(const Tensor& actual, const Tensor& expected);
// What rounding alone explains: 0 for integers.
double tolerance_for(DType dtype);
// Bounds the relative L2 error, and the error of each element.
void check_close(const Tensors& actual, const Tensors& expected);

// The operators that compute or view, in order, as "Transpose ConvBias Reshape".
std::string operators_of(const Graph& graph);

// A path in a folder that is removed when the tests end.
std::string temporary_path(const std::string& name);

}  // namespace graven::test
