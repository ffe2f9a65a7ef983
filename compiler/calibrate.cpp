#include "compiler/calibrate.h"

#include <algorithm>

#include "base/log.h"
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
// By the id of the variable.
using Quantizations = std::map<size_t, schema::Quantization>;
// The id of its variable, and its axis of channels.
using Weight = std::pair<size_t, size_t>;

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
  Nodes nodes = graph.live_nodes();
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

// The graph with the outputs that `probe` gives for each of `nodes` in front of its own.
GraphPtr with_probes(const Graph& graph, const Nodes& nodes,
                     FunctionRef<Vars(Rewriter&, const Node&, const Vars&)> probe) {
  auto next = nodes.begin();
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    if (next == nodes.end() || *next != &node) return {};
    ++next;
    for (Var value : probe(rewriter, node, inputs))
      rewriter.graph().add_output(fmt::format("\1{}", rewriter.graph().outputs().size()), value);
    return {};
  });
}

void run_on(const GraphPtr& graph, std::span<const Sample> samples,
            FunctionRef<void(const runtime::Context&)> read) {
  runtime::Context context(std::make_shared<runtime::Model>(graph, dnn::open_device({})));
  for (const Sample& sample : samples) {
    with_context([&] { return fmt::format("calibration sample '{}'", sample.name); },
                 [&] {
                   const Tensors inputs = inputs_from(sample, *graph);
                   for (size_t index = 0; index < inputs.size(); ++index)
                     context.set_input(index, inputs[index]);
                   context.run();
                   read(context);
                 });
  }
}

std::span<const float> floats_of(const runtime::Context::View& view) {
  return {static_cast<const float*>(view.data), static_cast<size_t>(view.desc.count())};
}

// Drops the nodes whose operand has no range.
Quantizations measure_quantizations(const Graph& graph, Nodes& nodes, const Calibration& calibration,
                                    FunctionRef<void()> advance) {
  std::map<size_t, ValueRange> ranges;
  std::vector<ValueRange*> range_of_output;
  const GraphPtr exposed = with_probes(graph, nodes, [&](Rewriter& rewriter, const Node& node, const Vars&) {
    Vars unseen;
    for (Var operand : quantized_operands(node)) {
      const auto [range, is_new] = ranges.try_emplace(operand.id(), calibration.percentile);
      if (!is_new) continue;
      range_of_output.push_back(&range->second);
      unseen.push_back(rewriter[operand]);
    }
    return unseen;
  });
  run_on(exposed, *calibration.samples, [&](const runtime::Context& context) {
    for (size_t index = 0; index < range_of_output.size(); ++index)
      range_of_output[index]->add(floats_of(context.output(index)));
    advance();
  });

  Quantizations quantizations;
  for (const auto& [id, range] : ranges) {
    if (const auto found = range.quantization()) quantizations[id] = *found;
  }
  std::erase_if(nodes, [&](const Node* node) {
    const size_t x = node->inputs[0].id();
    if (quantizations.contains(x)) return false;
    log::warning(
        fmt::format("{} stays in float32, since its input is {}", describe(*node),
                    ranges.at(x).is_finite() ? "zero on every sample" : "not finite on some sample"));
    return true;
  });
  return quantizations;
}

Weight weight_of(const Node& node) {
  return {node.inputs[1].id(), passes::channel_axes(node)->weight};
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
    const double range = quantizations.at(node->inputs[0].id()).scale() * 0x1p28;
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
    const auto found = rounding.quantizations.find(operands[index].id());
    if (found != rounding.quantizations.end()) input = opr::dequantize(opr::quantize(input, found->second));
  }
  return inputs[0].graph().shallow_copy(node, inputs).output();
}

GraphPtr lowered(const Graph& graph) {
  return passes::dead_code(*passes::lower_calibrated(*passes::fold_constants(graph)));
}

std::vector<NodeLoss> measure_losses(const Graph& graph, const Nodes& nodes, const Rounding& rounding,
                                     std::span<const Sample> samples, FunctionRef<void()> advance) {
  const GraphPtr compared =
      with_probes(graph, nodes, [&](Rewriter& rewriter, const Node& node, const Vars& inputs) {
        const Var exact = rewriter.graph().shallow_copy(node, inputs).output();
        const auto energy = [](Var x) { return opr::sum(x * x, all_axes(x.rank())); };
        return Vars{energy(fake_quantized(node, inputs, rounding) - exact), energy(exact)};
      });
  std::vector<double> energies(2 * nodes.size());
  run_on(lowered(*compared), samples, [&](const runtime::Context& context) {
    for (size_t index = 0; index < energies.size(); ++index)
      energies[index] += floats_of(context.output(index))[0];
    advance();
  });
  std::vector<NodeLoss> losses;
  for (size_t index = 0; index < nodes.size(); ++index) {
    const double error =
        energies[2 * index] == 0 ? 0 : std::sqrt(energies[2 * index] / energies[2 * index + 1]);
    const Node& node = *nodes[index];
    losses.push_back(
        {node.name().empty() ? fmt::format("{} #{}", node.type->name, node.id) : std::string(node.name()),
         std::isnan(error) ? INFINITY : error});
  }
  std::ranges::stable_sort(losses, std::greater(), &NodeLoss::error);
  return losses;
}

}  // namespace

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
  return lowered(*rewrite(graph, [&](Rewriter&, const Node& node, const Vars& inputs) -> Replacement {
    return std::ranges::binary_search(nodes, node.id, {}, &Node::id) ? fake_quantized(node, inputs, rounding)
                                                                     : Var();
  }));
}

}  // namespace graven::compiler
