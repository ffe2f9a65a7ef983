#include "test/support/fixture.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "opr/source.h"
#include "runtime/evaluate.h"

namespace graven::test {
namespace {

// What nine in ten nonzero elements stay under. Unlike a norm, it ignores a few huge ones.
double typical_size(const std::vector<double>& values) {
  std::vector<double> sizes;
  for (double value : values) {
    if (std::isfinite(value) && value != 0) sizes.push_back(std::abs(value));
  }
  if (sizes.empty()) return 0;
  const auto typical = sizes.begin() + std::ssize(sizes) * 9 / 10;
  std::nth_element(sizes.begin(), typical, sizes.end());
  return *typical;
}

// An element that cancels to nearly 0 keeps the rounding of a typical one.
void check_each_element(const Tensor& actual, const Tensor& expected) {
  constexpr double kWorstOverAverage = 4;
  const double tolerance = kWorstOverAverage * tolerance_for(expected.dtype());
  const std::vector<double> got = actual.to_vector<double>();
  const std::vector<double> wanted = expected.to_vector<double>();
  const double typical = typical_size(wanted);
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::abs(got[i] - wanted[i]) > tolerance * std::max(std::abs(wanted[i]), typical)) {
      FAIL_CHECK(fmt::format("element {} is {}, not {}; a typical one is {}", i, got[i], wanted[i], typical));
      return;
    }
  }
}

}  // namespace

Tensor Fixture::random(const TensorDesc& desc, double low, double high) {
  return Tensor::build(desc, [&](void* data) {
    for (int64_t i = 0, count = desc.count(); i < count; ++i) {
      const double share = static_cast<double>(random_() >> 11) * 0x1p-53;
      const double value = desc.dtype == DType::Bool ? 2 * share : low + share * (high - low);
      store_element(data, desc.dtype, i, is_float(desc.dtype) ? value : std::floor(value));
    }
  });
}

Var Fixture::input_of(const Tensor& value, const std::optional<Dims>& declared) {
  inputs.push_back(value);
  return opr::input(*graph, fmt::format("x{}", inputs.size() - 1), value.dtype(),
                    declared.value_or(to_dims(value.shape())));
}

Var Fixture::constant(const Tensor& value) {
  return opr::constant(*graph, value);
}

GraphPtr Fixture::finish(const Vars& outputs) {
  for (Var output : outputs) graph->add_output(fmt::format("y{}", graph->outputs().size()), output);
  return graph;
}

Tensors Fixture::run(const GraphPtr& any_graph, const std::string& device) const {
  return runtime::run_once(any_graph, inputs, {device, 2});
}

std::vector<double> Fixture::values_of(Var output) {
  return run(finish({output})).back().to_vector<double>();
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  if (actual.desc() != expected.desc()) return INFINITY;
  if (is_integer(actual.dtype())) return actual == expected ? 0 : INFINITY;
  const std::vector<double> got = actual.to_vector<double>();
  const std::vector<double> wanted = expected.to_vector<double>();
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(got[i]) && std::isfinite(wanted[i])) {
      error += (got[i] - wanted[i]) * (got[i] - wanted[i]);
      size += wanted[i] * wanted[i];
    } else if (got[i] != wanted[i] && !(std::isnan(got[i]) && std::isnan(wanted[i]))) {
      return INFINITY;
    }
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

double tolerance_for(DType dtype) {
  switch (dtype) {
    case DType::BFloat16: return 1.6e-2;
    case DType::Float16: return 2e-3;
    case DType::Float32: return 1e-5;
    case DType::Float64: return 1e-12;
    default: return 0;
  }
}

void check_close(const Tensors& actual, const Tensors& expected) {
  REQUIRE(actual.size() == expected.size());
  for (size_t output = 0; output < actual.size(); ++output) {
    INFO("output " << output << ": " << to_string(actual[output].desc()));
    CHECK(relative_error(actual[output], expected[output]) <= tolerance_for(expected[output].dtype()));
    if (actual[output].desc() == expected[output].desc())
      check_each_element(actual[output], expected[output]);
  }
}

std::string operators_of(const Graph& graph) {
  std::vector<std::string_view> names;
  for (const Node* node : graph.live_nodes()) {
    if (!node->is<opr::Input>() && !node->is<opr::Constant>()) names.push_back(node->type->name);
  }
  return join(names, " ");
}

std::string temporary_path(const std::string& name) {
  namespace fs = std::filesystem;
  static const struct Folder {
    fs::path path = fs::temp_directory_path() / fmt::format("graven-test-{}", getpid());
    Folder() { fs::create_directories(path); }
    ~Folder() { fs::remove_all(path); }
  } folder;
  return folder.path / name;
}

}  // namespace graven::test
