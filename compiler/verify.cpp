#include "compiler/verify.h"

#include <algorithm>

#include "graph/rewriter.h"
#include "runtime/evaluate.h"

namespace graven::compiler {
namespace {

using Values = std::vector<double>;

double distance(const Values& actual, const Values& expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isfinite(actual[i]) && std::isfinite(expected[i])) {
      error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
      size += expected[i] * expected[i];
    } else if (actual[i] != expected[i] && !(std::isnan(actual[i]) && std::isnan(expected[i]))) {
      return INFINITY;
    }
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

template <class Predicate>
int64_t count_in(const Tensor& value, Predicate predicate) {
  return std::ranges::count_if(value.to_vector<double>(), predicate);
}

bool has_nan(const Tensor& value) {
  return count_in(value, [](double x) { return std::isnan(x); }) != 0;
}

int64_t count_finite(const Tensor& value) {
  return count_in(value, [](double x) { return std::isfinite(x); });
}

// Passes change layouts, so values inside a graph are compared whatever their order.
Values sorted(const Tensor& value) {
  Values values = value.to_vector<double>();
  std::ranges::sort(values, [](double a, double b) { return a < b || (!std::isnan(a) && std::isnan(b)); });
  return values;
}

// The result of a node of the source model, and the node that gives it now.
struct Probe {
  std::string name;
  const Node* node;
  Tensor value;
};

// A fused node gives the result of the last name that it carries, unless a later node finishes that work.
std::vector<Probe> probe(const Graph& graph, const Tensors& inputs, const dnn::DeviceOptions& device) {
  std::map<std::string, const Node*> finishers;
  for (const Node* node : graph.live_nodes()) {
    if (!node->foldable && !node->origin.names.empty()) finishers[node->origin.names.back()] = node;
  }
  std::vector<Probe> probes;
  const GraphPtr exposed = rewrite(graph, [&](Rewriter& rewriter, const Node& node, const Vars& operands) {
    const Vars results = rewriter.graph().shallow_copy(node, operands).outputs();
    if (!node.origin.names.empty() && finishers[node.origin.names.back()] == &node) {
      rewriter.graph().add_output(fmt::format("\1{}", node.id), results[0]);
      probes.push_back({node.origin.names.back(), &node});
    }
    return Replacement(results);
  });
  const Tensors values = runtime::run_once(exposed, inputs, device);
  for (size_t index = 0; index < probes.size(); ++index) probes[index].value = values[index];
  return probes;
}

std::string first_difference(const std::vector<Probe>& actual, const std::vector<Probe>& expected,
                             double tolerance) {
  for (const auto& [name, node, value] : actual) {
    const auto reference = std::ranges::find(expected, name, &Probe::name);
    if (reference == expected.end() || reference->value.count() != value.count()) continue;
    if (count_finite(value) < count_finite(reference->value))
      return fmt::format("{}, which is not finite", describe(*node));
    const double error = distance(sorted(value), sorted(reference->value));
    if (error > tolerance) return fmt::format("{}, by {:.1e}", describe(*node), error);
  }
  return {};
}

}  // namespace

Verdict verify(const GraphPtr& graph, const Tensors& inputs, const CompileOptions& options,
               const dnn::DeviceOptions& device, double tolerance) {
  const dnn::DeviceOptions reference{"reference", device.threads};
  const Tensors expected = runtime::run_once(graph, inputs, reference);
  const auto compare = [&](const GraphPtr& candidate) {
    Verdict result;
    const Tensors actual = runtime::run_once(candidate, inputs, device);
    for (size_t index = 0; index < actual.size(); ++index) {
      const bool has_type = actual[index].desc() == expected[index].desc();
      result.errors.push_back(
          has_type ? distance(actual[index].to_vector<double>(), expected[index].to_vector<double>())
                   : INFINITY);
      result.agrees = result.agrees && result.errors.back() <= tolerance;
    }
    return result;
  };
  Verdict verdict = compare(optimize(graph, options));
  const bool gives_nan = std::ranges::any_of(expected, has_nan);
  if (verdict.agrees && !gives_nan) return verdict;

  const std::vector<Probe> truth = probe(*graph, inputs, reference);
  const auto nan = gives_nan ? std::ranges::find_if(truth, has_nan, &Probe::value) : truth.end();
  if (nan != truth.end()) verdict.first_nan = describe(*nan->node);
  if (verdict.agrees) return verdict;

  GraphPtr culprit = compare(graph).agrees ? nullptr : graph;
  CompileOptions watched = options;
  watched.observer = [&](std::string_view pass, const Graph&, const GraphPtr& after) {
    if (culprit || compare(after).agrees) return;
    culprit = after;
    verdict.pass = pass;
  };
  optimize(graph, watched);
  if (culprit) verdict.node = first_difference(probe(*culprit, inputs, device), truth, tolerance);
  return verdict;
}

}  // namespace graven::compiler
