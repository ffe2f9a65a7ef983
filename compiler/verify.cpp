#include "compiler/verify.h"

#include <algorithm>

#include "compiler/probes.h"
#include "passes/load_time/expand_weights.h"
#include "passes/load_time/widen_rare_dtypes.h"
#include "runtime/evaluate.h"

namespace graven::compiler {
namespace {

using Values = std::vector<double>;

// A GPU has no kernels for rare dtypes. float16 is left as it is, so that its overflows show on any device.
GraphPtr runnable_on(const dnn::Device& device, const GraphPtr& graph) {
  return passes::load_time::expand_weights(passes::load_time::widen_rare_dtypes({graph}, device), device)[0];
}

Tensors run_on(const dnn::DeviceOptions& device, GraphPtr graph, const Tensors& inputs) {
  if (device.name != "reference") graph = runnable_on(*dnn::open_device(device), graph);
  return runtime::run_once(graph, inputs, device);
}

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

Values sorted(Values values) {
  std::ranges::sort(values, [](double a, double b) { return a < b || (!std::isnan(a) && std::isnan(b)); });
  return values;
}

Values with_channels_last(const Values& values, const Shape& shape) {
  Values moved(values.size());
  const int64_t channels = shape[1];
  const int64_t pixels = std::ssize(values) / std::max<int64_t>(1, shape[0] * channels);
  for (int64_t i = 0; i < std::ssize(values); ++i)
    moved[(i / pixels / channels * pixels + i % pixels) * channels + i / pixels % channels] = values[i];
  return moved;
}

// Passes change layouts inside a graph. Values in one that is not recognised are compared whatever their
// order.
double distance_in_any_layout(const Tensor& actual, const Tensor& expected) {
  const Values values = actual.to_vector<double>();
  const Values truth = expected.to_vector<double>();
  Shape shape = expected.shape();
  Values distances;
  if (actual.shape() == shape) distances.push_back(distance(values, truth));
  if (shape.size() > 2) {
    std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
    if (actual.shape() == shape)
      distances.push_back(distance(values, with_channels_last(truth, expected.shape())));
  }
  return distances.empty() ? distance(sorted(values), sorted(truth)) : std::ranges::min(distances);
}

// The result of a node of the source model, and the node that gives it now.
struct Probe {
  std::string name;
  const Node* node;
  Tensor value;
};

// A fused node gives the result of the last name that it carries, unless a later node finishes that work. A
// node in a loop gives that of the first iteration, and one in a branch that is not taken none.
std::vector<Probe> probe(const Graph& graph, const Tensors& inputs, const dnn::DeviceOptions& device) {
  std::map<std::string, const Node*> finishers;
  for (const Node* node : live_nodes_with_bodies(graph)) {
    const bool may_be_copied = node->type->role == Role::Pure || node->type->role == Role::View;
    if (!node->foldable && may_be_copied && !node->origin.names.empty())
      finishers[node->origin.names.back()] = node;
  }
  std::vector<Probe> probes;
  const GraphPtr exposed =
      with_probes(graph, [&](Rewriter& rewriter, const Node& node, const Vars& operands) {
        if (node.origin.names.empty() || finishers[node.origin.names.back()] != &node) return Vars();
        probes.push_back({node.origin.names.back(), &node});
        return Vars{rewriter.graph().shallow_copy(node, operands).output()};
      });
  const dnn::DevicePtr opened = dnn::open_device(device);
  runtime::Context context(std::make_shared<runtime::Model>(runnable_on(*opened, exposed), opened));
  for (size_t index = 0; index < inputs.size(); ++index) context.set_input(index, inputs[index]);
  run_with_probes(context, [&](size_t index, const Tensor& value) {
    if (!probes[index].value) probes[index].value = value;
  });
  std::erase_if(probes, [](const Probe& unseen) { return !unseen.value; });
  return probes;
}

std::string first_difference(const std::vector<Probe>& actual, const std::vector<Probe>& expected,
                             double tolerance) {
  for (const auto& [name, node, value] : actual) {
    const auto reference = std::ranges::find(expected, name, &Probe::name);
    if (reference == expected.end() || reference->value.count() != value.count()) continue;
    if (count_finite(value) < count_finite(reference->value))
      return fmt::format("{}, which is not finite", describe(*node));
    const double error = distance_in_any_layout(value, reference->value);
    if (error > tolerance) return fmt::format("{}, by {:.1e}", describe(*node), error);
  }
  return {};
}

// The outputs of a graph on the reference loops, to which others are held.
class Expectation {
 public:
  Expectation(const GraphPtr& graph, const Tensors& inputs, const dnn::DeviceOptions& reference,
              double tolerance)
      : inputs_(inputs), outputs_(runtime::run_once(graph, inputs, reference)), tolerance_(tolerance) {}

  bool has_any_nan() const { return std::ranges::any_of(outputs_, has_nan); }

  Verdict compare(const GraphPtr& candidate, const dnn::DeviceOptions& device) const {
    Verdict verdict;
    const Tensors actual = run_on(device, candidate, inputs_);
    for (size_t index = 0; index < actual.size(); ++index) {
      const bool has_type = actual[index].desc() == outputs_[index].desc();
      verdict.errors.push_back(
          has_type ? distance(actual[index].to_vector<double>(), outputs_[index].to_vector<double>())
                   : INFINITY);
      verdict.agrees = verdict.agrees && verdict.errors.back() <= tolerance_;
    }
    return verdict;
  }

 private:
  const Tensors& inputs_;
  Tensors outputs_;
  double tolerance_;
};

void after_each_pass(const GraphPtr& graph, CompileOptions options,
                     FunctionRef<void(std::string_view pass, const GraphPtr& result)> see) {
  options.observer = [&](std::string_view pass, const Graph&, const GraphPtr& after) {
    with_context([&] { return fmt::format("after the pass {}", pass); }, [&] { see(pass, after); });
  };
  optimize(graph, options);
}

}  // namespace

Verdict verify(const GraphPtr& graph, const Tensors& inputs, const CompileOptions& options,
               const dnn::DeviceOptions& device, double tolerance) {
  const dnn::DeviceOptions reference{"reference", device.threads};
  const Expectation expected(graph, inputs, reference, tolerance);
  const GraphPtr optimized = optimize(graph, options);
  require_use_for_activations(options.compression, {optimized});
  Verdict verdict;
  try {
    verdict = expected.compare(optimized, device);
  } catch (const Error&) {
    // Fails again, at the first graph that cannot run.
    expected.compare(graph, device);
    after_each_pass(graph, options,
                    [&](std::string_view, const GraphPtr& after) { expected.compare(after, device); });
    throw;
  }
  const bool gives_nan = expected.has_any_nan();
  if (verdict.agrees && !gives_nan) return verdict;

  const std::vector<Probe> truth = probe(*graph, inputs, reference);
  const auto nan = gives_nan ? std::ranges::find_if(truth, has_nan, &Probe::value) : truth.end();
  if (nan != truth.end()) verdict.first_nan = describe(*nan->node);
  if (verdict.agrees) return verdict;

  GraphPtr culprit = expected.compare(graph, device).agrees ? nullptr : graph;
  after_each_pass(graph, options, [&](std::string_view pass, const GraphPtr& after) {
    if (culprit || expected.compare(after, device).agrees) return;
    culprit = after;
    verdict.pass = pass;
  });
  if (!culprit) return verdict;
  verdict.node = first_difference(probe(*culprit, inputs, device), truth, tolerance);
  verdict.is_in_kernels = culprit == graph || expected.compare(culprit, reference).agrees;
  return verdict;
}

}  // namespace graven::compiler
