#include "training/step.h"

#include <algorithm>

#include "opr/checks.h"
#include "opr/gradient.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/normalization.h"
#include "opr/reduce.h"
#include "opr/state.h"

namespace graven::training {
namespace {

// A further state of the parameter's shape, which starts at zero.
Var companion(Var parameter, std::string_view role) {
  const Node& node = *parameter.node;
  return opr::state(parameter.graph(), fmt::format("{}.{}", node.name(), role),
                    Tensor::filled(node.value.desc(), 0));
}

Var rate_for(Var parameter, const opr::Term& rate) {
  return rate.var ? opr::cast(rate.var, parameter.dtype()) : opr::scalar_like(parameter, rate.number);
}

// By node id: the extents that the node and its sources take a mean along, where they can be 0.
std::vector<Dims> averaged_extents(const Graph& graph) {
  std::vector<Dims> extents(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    Dims& own = extents[node.id];
    const auto add = [&](Dim extent) {
      if (may_equal(extent, 0) && std::ranges::count(own, extent) == 0) own.push_back(extent);
    };
    for (Var input : node.inputs) std::ranges::for_each(extents[input.node->id], add);
    const auto* reduce = node.as<opr::Reduce>();
    if (reduce == nullptr || reduce->mode != schema::ReduceMode::Mean) continue;
    for (int64_t axis : reduce->axes) add(node.inputs[0].shape()[axis]);
  }
  return extents;
}

// The mean of an empty batch is NaN. Most gradients do not read it and are 0, and this makes the others 0
// too.
Vars zeroed_for_empty_means(Vars gradients) {
  Graph& graph = gradients[0].graph();
  const std::vector<Dims> averaged = averaged_extents(graph);
  for (Var& gradient : gradients) {
    const Dims& extents = averaged[gradient.node->id];
    if (extents.empty()) continue;
    Dim least = extents[0];
    for (Dim extent : extents) least = min(least, extent);
    const Var has_values = opr::cast(opr::dim_values(graph, {least}, {}), DType::Bool);
    const Var is_nan = opr::elemwise(ElemwiseMode::IsNan, {gradient});
    const Var without_nan = opr::where(is_nan, opr::scalar_like(gradient, 0), gradient);
    gradient = opr::where(has_values, gradient, without_nan);
  }
  return gradients;
}

// `step` gives what to subtract from a parameter, from the parameter and its gradient.
template <class Step>
void descend(Var loss, const Vars& parameters, double weight_decay, Step step) {
  require(!parameters.empty(), "there are no parameters to train");
  for (Var parameter : parameters) {
    const Node& node = *parameter.node;
    if (!node.is<opr::State>()) fail("{} is not a State, so it cannot be trained", describe(node));
    // Squared gradients and small steps vanish in float16.
    require(parameter.dtype() == DType::Float32 || parameter.dtype() == DType::Float64,
            "the parameter '{}' is {}, but must be float32 or float64", node.name(), parameter.dtype());
  }
  const Vars gradients = zeroed_for_empty_means(opr::grad(loss, parameters));
  for (size_t index = 0; index < parameters.size(); ++index) {
    const Var parameter = parameters[index];
    const Graph::Scope scope(loss.graph(), {parameter.node->origin.names, loss.graph().origin().policy});
    const Var gradient = weight_decay == 0 ? gradients[index] : gradients[index] + parameter * weight_decay;
    opr::update(parameter, parameter - step(parameter, gradient));
  }
}

Var moving_average(Var parameter, std::string_view role, double decay, Var value) {
  const Var average = companion(parameter, role);
  const Var next = average * decay + value * (1 - decay);
  opr::update(average, next);
  return next;
}

}  // namespace

Var cross_entropy(Var logits, Var labels) {
  opr::require_rank(logits.type(), 1, kMaxRank, "the logits");
  require(is_integer(labels.dtype()), "the labels are {}, but must be integers", labels.dtype());
  opr::require_shape(labels.type(), {logits.shape().begin(), logits.shape().end() - 1}, "the labels");
  // Gathering would count a negative label from the end; this moves it out of range.
  const Var wide = opr::cast(labels, DType::Int64);
  const Var classes = opr::dim_values(logits.graph(), {logits.shape().back()}, {});
  const Var checked = opr::where(opr::elemwise(ElemwiseMode::Less, {wide, 0.0}), wide - classes, wide);
  const Var picked = opr::gather_elements(opr::log_softmax(logits), opr::unsqueeze(checked, {-1}), -1);
  return -opr::mean(picked, all_axes(picked.rank()));
}

Var batch_norm(Var x, Var gamma, Var beta, const std::string& name, double momentum, double epsilon) {
  const std::optional<Shape> shape = to_shape(gamma.shape());
  require(shape.has_value(), "gamma has the symbolic shape {}", gamma.shape());
  const Var mean = opr::state(x.graph(), name + ".mean", Tensor::filled({gamma.dtype(), *shape}, 0));
  const Var variance = opr::state(x.graph(), name + ".variance", Tensor::filled({gamma.dtype(), *shape}, 1));
  const Vars results =
      opr::batch_norm({x, gamma, beta, mean, variance},
                      {.mode = schema::BatchNormMode::Training, .epsilon = epsilon, .momentum = momentum});
  opr::update(mean, opr::reshape(results[1], mean.shape()));
  opr::update(variance, opr::reshape(results[2], variance.shape()));
  return results[0];
}

void minimize(Var loss, const Vars& parameters, const Sgd& sgd) {
  descend(loss, parameters, sgd.weight_decay, [&](Var parameter, Var direction) {
    if (sgd.momentum != 0) {
      const Var velocity = companion(parameter, "velocity");
      direction = velocity * sgd.momentum + direction;
      opr::update(velocity, direction);
    }
    return direction * rate_for(parameter, sgd.rate);
  });
}

void minimize(Var loss, const Vars& parameters, const Adam& adam) {
  require(adam.beta1 >= 0 && adam.beta1 < 1 && adam.beta2 >= 0 && adam.beta2 < 1,
          "Adam's betas are {} and {}, but must be at least 0 and below 1", adam.beta1, adam.beta2);
  Var steps;
  descend(loss, parameters, adam.weight_decay, [&](Var parameter, Var gradient) {
    if (!steps) {
      const Var count = opr::state(loss.graph(), fmt::format("{}.steps", parameter.node->name()),
                                   Tensor::filled({DType::Float64, {}}, 0));
      steps = count + 1;
      opr::update(count, steps);
    }
    const auto unbiasing = [&](double beta) {
      return opr::cast(1 / (1 - opr::elemwise(ElemwiseMode::Power, {beta, steps})), parameter.dtype());
    };
    const Var first = moving_average(parameter, "first_moment", adam.beta1, gradient);
    const Var second = moving_average(parameter, "second_moment", adam.beta2, gradient * gradient);
    return first * (rate_for(parameter, adam.rate) * unbiasing(adam.beta1)) /
           (opr::sqrt(second * unbiasing(adam.beta2)) + adam.epsilon);
  });
}

}  // namespace graven::training
