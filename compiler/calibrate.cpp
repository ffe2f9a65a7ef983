#include "compiler/calibrate.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "compiler/probes.h"
#include "compiler/value_range.h"
#include "opr/elemwise.h"
#include "opr/matmul.h"
#include "opr/quantization.h"
#include "opr/reduce.h"
#include "passes/linear_node.h"
#include "passes/passes.h"
#include "runtime/context.h"

namespace graven::compiler {
namespace {

// The losses are measured on this many.
constexpr size_t kProbedSamples = 8;
constexpr size_t kAddend = 3;

using Nodes = std::vector<const Node*>;
// Tells variables apart, also those of different bodies.
using VarKey = std::pair<const Graph*, size_t>;
using Quantizations = std::map<VarKey, schema::Quantization>;
// Its variable, and its axis of channels.
using Weight = std::pair<VarKey, size_t>;

VarKey key_of(Var var) {
  return {&var.graph(), var.id()};
}

struct Rounding {
  Quantizations quantizations;
  std::map<Weight, Tensor> least_scales;  // One for all readers of a weight, so that it is stored once.
};

bool can_quantize(const Node& node) {
  const std::optional<passes::ChannelAxes> axes = passes::channel_axes(node);
  if (!axes || node.foldable || node.output().dtype() != DType::Float32) return false;
  if (const auto* param = node.as<opr::MatMul>(); param != nullptr && param->transpose_a) return false;
  return node.inputs[1].constant() && node.inputs[1].constant().count() > 0;
}

Nodes choose_nodes(const Graph& graph, const std::vector<std::string>& keep_float) {
  Nodes nodes = live_nodes_with_bodies(graph);
  std::erase_if(nodes, [](const Node* node) { return !can_quantize(*node); });
  const auto goes_by = [](const Node* node, const std::string& name) {
    return std::ranges::count(node->origin.names, name) > 0;
  };
  for (const std::string& name : keep_float) {
    require(std::ranges::any_of(nodes, [&](const Node* node) { return goes_by(node, name); }),
            "'{}' cannot be kept in float: no convolution or MatMul that would be quantised has that name",
            name);
  }
  std::erase_if(nodes, [&](const Node* node) {
    return std::ranges::any_of(keep_float, [&](const std::string& name) { return goes_by(node, name); });
  });
  return nodes;
}

// The residual of a MatMul stays in floats: in a transformer it has outliers, and a LayerNorm reads it
// anyway.
Vars quantized_operands(const Node& node) {
  if (node.inputs.size() <= kAddend || node.is<opr::MatMul>()) return {node.inputs[0]};
  return {node.inputs[0], node.inputs[kAddend]};
}

// Applies the rule to `nodes` alone.
template <class Result>
auto only_for(const Nodes& nodes, FunctionRef<Result(Rewriter&, const Node&, const Vars&)> rule) {
  return [chosen = std::set(nodes.begin(), nodes.end()), rule](Rewriter& rewriter, const Node& node,
                                                               const Vars& inputs) {
    return chosen.contains(&node) ? rule(rewriter, node, inputs) : Result();
  };
}

// Drops the nodes whose operand has no range.
Quantizations measure_quantizations(const Graph& graph, Nodes& nodes, const Calibration& calibration,
                                    FunctionRef<void()> advance) {
  std::map<VarKey, ValueRange> ranges;
  std::vector<ValueRange*> range_of_probe;
  const auto unseen_operands = [&](Rewriter& rewriter, const Node& node, const Vars&) {
    Vars unseen;
    for (Var operand : quantized_operands(node)) {
      const auto [range, is_new] = ranges.try_emplace(key_of(operand), calibration.percentile);
      if (!is_new) continue;
      range_of_probe.push_back(&range->second);
      unseen.push_back(rewriter[operand]);
    }
    return unseen;
  };
  run_on_samples(
      with_probes(graph, only_for<Vars>(nodes, unseen_operands)), *calibration.samples,
      [&](size_t probe, std::span<const float> values) { range_of_probe[probe]->add(values); }, advance);

  Quantizations quantizations;
  for (const auto& [id, range] : ranges) {
    if (const auto found = range.quantization()) quantizations[id] = *found;
  }
  std::erase_if(nodes, [&](const Node* node) {
    const VarKey x = key_of(node->inputs[0]);
    if (quantizations.contains(x)) return false;
    log::warning(fmt::format(
        "{} stays in float32, since its input is {}", describe(*node),
        ranges.at(x).is_finite() ? "zero on every sample that reaches it" : "not finite on some sample"));
    return true;
  });
  return quantizations;
}

Weight weight_of(const Node& node) {
  return {key_of(node.inputs[1]), passes::channel_axes(node)->weight};
}

// In a channel that has all but died, the bias must still fit in 32 bits.
std::map<Weight, Tensor> least_weight_scales(const Nodes& nodes, const Quantizations& quantizations) {
  std::map<Weight, Tensor> least;
  for (const Node* node : nodes) {
    const auto [result_axis, channel_axis] = *passes::channel_axes(*node);
    Shape shape(node->inputs[1].rank(), 1);
    shape[channel_axis] = node->inputs[1].shape()[channel_axis].value();
    Tensor& so_far =
        least.try_emplace(weight_of(*node), Tensor::filled({DType::Float32, shape}, 1e-20)).first->second;
    const Var bias = node->inputs.size() > 2 ? node->inputs[2] : Var();
    if (!bias || !bias.constant() || !passes::is_per_channel(bias, node->output().type(), result_axis))
      continue;
    const std::vector<double> terms = bias.constant().to_vector<double>();
    const double range = quantizations.at(key_of(node->inputs[0])).scale() * 0x1p28;
    std::vector<float> scales;
    for (const double scale : so_far.to_vector<double>())
      scales.push_back(
          static_cast<float>(std::max(scale, std::abs(terms[scales.size() % terms.size()]) / range)));
    so_far = Tensor::of(shape, scales);
  }
  return least;
}

Var rounded_weight(Var w, size_t channel_axis, const Tensor& least_scales) {
  Axes others = all_axes(w.rank());
  std::erase(others, channel_axis);
  const Var largest =
      opr::reduce(schema::ReduceMode::Max, opr::elemwise(ElemwiseMode::Abs, {w}), others, true);
  const Var scale =
      opr::elemwise(ElemwiseMode::Max, {largest / 127.0, opr::constant(w.graph(), least_scales)});
  return opr::dequantize(
      opr::quantize(w, scale, opr::constant(w.graph(), Tensor::filled({DType::Int8, {}}, 0))));
}

// The node on operands that have been through Quantize and Dequantize.
Var fake_quantized(const Node& node, Vars inputs, const Rounding& rounding) {
  const Weight weight = weight_of(node);
  inputs[1] = rounded_weight(inputs[1], weight.second, rounding.least_scales.at(weight));
  const Vars operands = quantized_operands(node);
  for (size_t index = 0; index < operands.size(); ++index) {
    Var& input = inputs[index == 0 ? 0 : kAddend];
    const auto found = rounding.quantizations.find(key_of(operands[index]));
    if (found != rounding.quantizations.end()) input = opr::dequantize(opr::quantize(input, found->second));
  }
  return inputs[0].graph().shallow_copy(node, inputs).output();
}

GraphPtr lowered(const Graph& graph) {
  return in_all_bodies(graph, [](const Graph& each) {
    return passes::dead_code(*passes::lower_calibrated(*passes::fold_constants(each)));
  });
}

std::vector<NodeLoss> measure_losses(const Graph& graph, const Nodes& nodes, const Rounding& rounding,
                                     std::span<const Sample> samples, FunctionRef<void()> advance) {
  const auto energies_of = [&](Rewriter& rewriter, const Node& node, const Vars& inputs) {
    const Var exact = rewriter.graph().shallow_copy(node, inputs).output();
    const auto energy = [](Var x) { return opr::sum(x * x, all_axes(x.rank())); };
    return Vars{energy(fake_quantized(node, inputs, rounding) - exact), energy(exact)};
  };
  std::vector<double> energies(2 * nodes.size());
  run_on_samples(
      lowered(*with_probes(graph, only_for<Vars>(nodes, energies_of))), samples,
      [&](size_t probe, std::span<const float> values) { energies[probe] += values[0]; }, advance);
  std::vector<NodeLoss> losses;
  for (size_t index = 0; index < nodes.size(); ++index) {
    const double error =
        energies[2 * index] == 0 ? 0 : std::sqrt(energies[2 * index] / energies[2 * index + 1]);
    losses.push_back({name_in_reports(*nodes[index]), std::isnan(error) ? INFINITY : error});
  }
  std::ranges::stable_sort(losses, std::greater(), &NodeLoss::error);
  return losses;
}

}  // namespace

std::string name_in_reports(const Node& node) {
  return node.name().empty() ? fmt::format("{} #{}", node.type->name, node.id) : std::string(node.name());
}

GraphPtr calibrate(const Graph& graph, const Calibration& calibration) {
  require(calibration.samples && !calibration.samples->empty(), "there are no calibration samples");
  require(calibration.percentile > 50 && calibration.percentile <= 100,
          "the percentile is {}, but must be above 50 and at most 100", calibration.percentile);
  const std::span<const Sample> samples = *calibration.samples;
  const auto probed = samples.first(calibration.report ? std::min(samples.size(), kProbedSamples) : 0);
  int64_t done = 0;
  const auto advance = [&] {
    if (calibration.progress) calibration.progress(++done, std::ssize(samples) + std::ssize(probed));
  };

  Nodes nodes = choose_nodes(graph, calibration.keep_float);
  if (nodes.empty())
    log::warning("calibration finds no convolution or MatMul with constant float32 weights to quantise");
  const Quantizations quantizations = measure_quantizations(graph, nodes, calibration, advance);
  const Rounding rounding{quantizations, least_weight_scales(nodes, quantizations)};
  if (calibration.report) calibration.report(measure_losses(graph, nodes, rounding, probed, advance));
  const auto quantized = [&](Rewriter&, const Node& node, const Vars& inputs) {
    return fake_quantized(node, inputs, rounding);
  };
  return lowered(*rewrite_with_bodies(graph, only_for<Replacement>(nodes, quantized)));
}

}  // namespace graven::compiler
