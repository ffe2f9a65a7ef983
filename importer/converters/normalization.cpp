#include "opr/normalization.h"

#include "importer/converters/along_rows.h"
#include "importer/converters/norm.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/movement.h"
#include "opr/neighborhood.h"
#include "opr/reduce.h"
#include "opr/state.h"

namespace graven::importer {
namespace {

// BatchNorm takes the running statistics so that an evaluation finds them. Their new values are spelled out,
// since ONNX's variance is the biased one.
Vars batch_normalization_training(NodeContext& node, double epsilon, double momentum) {
  const Var x = node.input(0);
  Vars inputs = node.inputs();
  for (Var& parameter : std::span(inputs).subspan(1)) parameter = opr::cast(parameter, node.input(3).dtype());
  const Vars batch = opr::batch_norm(inputs, {.mode = schema::BatchNormMode::Training, .epsilon = epsilon});
  Axes others = all_axes(x.rank());
  std::erase(others, 1);
  const Var wide = float16_to_float32(x);
  const Var mean = opr::mean(wide, others, true);
  const Var centered = wide - mean;
  const auto running = [&](Var old, Var current) {
    const Var kept = float16_to_float32(old) * momentum;
    const Var added = opr::cast(opr::reshape(current, old.shape()), kept.dtype()) * (1 - momentum);
    const Var next = opr::cast(kept + added, old.dtype());
    if (old.node->is<opr::State>()) opr::update(old, next);
    return next;
  };
  return {batch[0], running(node.input(3), mean),
          running(node.input(4), opr::mean(centered * centered, others))};
}

Vars batch_normalization(NodeContext& node) {
  const double epsilon = node.real("epsilon", 1e-5F);
  const double momentum = node.real("momentum", 0.9F);
  if (node.flag("training_mode")) return batch_normalization_training(node, epsilon, momentum);
  Vars inputs = node.inputs();
  const bool per_channel = node.flag("spatial", true);
  if (inputs[0].rank() == 1) inputs[0] = opr::unsqueeze(inputs[0], {1});
  for (Var& parameter : std::span(inputs).subspan(1)) {
    parameter = opr::cast(per_channel ? parameter : opr::with_rank(parameter, inputs[0].rank()),
                          node.input(3).dtype());
  }
  return {opr::reshape(opr::batch_norm(inputs, {.epsilon = epsilon})[0], node.input(0).shape())};
}

double epsilon_of(NodeContext& node) {
  node.ignore("stash_type");  // Statistics are never taken in less than float32.
  return node.real("epsilon", 1e-5F);
}

template <bool kRms>
Vars layer_normalization(NodeContext& node) {
  const Var x = node.input(0);
  const int64_t axis = normalize_axis(node.integer("axis", -1), x.rank());
  const opr::LayerNorm::Param param{
      .normalized_axes = std::ssize(x.shape()) - axis, .epsilon = epsilon_of(node), .rms = kRms};
  const Dims trailing(x.shape().begin() + axis, x.shape().end());
  const Var gamma = node.input(1);
  const Var beta = node.has_input(2) ? node.input(2) : opr::scalar_like(gamma, 0);
  Vars results;
  if (gamma.dtype() == x.dtype() && std::max(gamma.rank(), beta.rank()) <= trailing.size()) {
    results =
        opr::layer_norm({x, opr::broadcast_to(gamma, trailing), opr::broadcast_to(beta, trailing)}, param);
  } else {
    results = opr::layer_norm({x}, param);
    results[0] = opr::cast(results[0], gamma.dtype()) * gamma + beta;
  }
  Dims kept = x.shape();
  std::fill(kept.begin() + axis, kept.end(), 1);
  const DType stash = node.dtype("stash_type", DType::Float32);
  for (Var& statistic : std::span(results).subspan(1))
    statistic = opr::cast(opr::reshape(statistic, kept), stash);
  return results;
}

Vars instance_normalization(NodeContext& node) {
  const Var x = node.input(0);
  opr::require_rank(x.type(), 3, kMaxRank, "the input");
  const Var y =
      opr::layer_norm({x}, {.normalized_axes = std::ssize(x.shape()) - 2, .epsilon = epsilon_of(node)})[0];
  return {y * opr::per_channel(node.input(1), x.rank()) + opr::per_channel(node.input(2), x.rank())};
}

// Before opset 21, scale and bias are per group.
Vars group_normalization(NodeContext& node) {
  const Var x = node.input(0);
  opr::require_rank(x.type(), 2, kMaxRank, "the input");
  const auto groups = node.required<int64_t>("num_groups");
  const Dim channels = x.shape()[1];
  require(groups > 0 && may_equal(floor_div(channels, groups) * groups, channels),
          "{} channels do not divide into {} groups", channels, groups);
  const Dim members = floor_div(channels, groups) * product(std::span(x.shape()).subspan(2));
  Var y =
      opr::layer_norm({opr::reshape(x, {x.shape()[0], groups, members})}, {.epsilon = epsilon_of(node)})[0];
  if (node.opset() >= 21) y = opr::reshape(y, x.shape());
  y = y * opr::per_channel(node.input(1), y.rank()) + opr::per_channel(node.input(2), y.rank());
  return {opr::reshape(y, x.shape())};
}

Vars lp_normalization(NodeContext& node) {
  const Axes axes{node.integer("axis", -1)};
  const Var x = node.input(0) * scale_for_norm(node.input(0), axes);
  const int64_t p = node.integer("p", 2);
  require(p == 1 || p == 2, "p is {}, not 1 or 2", p);
  const Var total = opr::sum(p == 1 ? opr::elemwise(ElemwiseMode::Abs, {x}) : x * x, axes, true);
  return {opr::where(opr::elemwise(ElemwiseMode::Equal, {total, 0.0}), 0.0,
                     x / (p == 1 ? total : opr::sqrt(total)))};
}

Vars mean_variance_normalization(NodeContext& node) {
  Axes axes = node.attribute<Axes>("axes").value_or(Axes{0, 2, 3});
  if (axes.empty()) axes = all_axes(node.input(0).rank());
  const Var centered = node.input(0) - opr::mean(node.input(0), axes, true);
  return {centered / (opr::sqrt(opr::mean(centered * centered, axes, true)) + node.real("epsilon", 1e-9F))};
}

Vars lrn(NodeContext& node) {
  const auto size = node.required<int64_t>("size");
  const opr::LRN::Param param{.n = size,
                              .k = node.real("bias", 1),
                              .alpha = node.real("alpha", 1e-4F) / static_cast<double>(size),
                              .beta = node.real("beta", 0.75)};
  return {apply<opr::LRN>(param, {node.input(0)})};
}

}  // namespace

Converters normalization_converters() {
  return {
      {"BatchNormalization", batch_normalization},
      {"GroupNormalization", group_normalization},
      {"InstanceNormalization", in_float32<instance_normalization>},
      {"LayerNormalization", layer_normalization<false>},
      {"LogSoftmax", along_rows<opr::log_softmax>},
      {"LpNormalization", in_float32<lp_normalization>},
      {"LRN", lrn},
      {"MeanVarianceNormalization", in_float32<mean_variance_normalization>},
      {"RMSNormalization", layer_normalization<true>},
      {"Softmax", along_rows<opr::softmax>},
  };
}

}  // namespace graven::importer
