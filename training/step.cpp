#include "training/step.h"

#include <algorithm>

#include "opr/gradient.h"
#include "opr/layout.h"
#include "opr/normalization.h"
#include "opr/random.h"
#include "opr/reduce.h"
#include "opr/state.h"
#include "training/schedules.h"

namespace graven::training {
namespace {

constexpr std::string_view kVelocity = "velocity", kFirstMoment = "first_moment",
                           kSecondMoment = "second_moment";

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

void require_trainable(const Vars& parameters) {
  require(!parameters.empty(), "there are no parameters to train");
  for (Var parameter : parameters) {
    const Node& node = *parameter.node;
    if (!node.is<opr::State>()) fail("{} is not a State, so it cannot be trained", describe(node));
    // Squared gradients and small steps vanish in float16.
    require(parameter.dtype() == DType::Float32 || parameter.dtype() == DType::Float64,
            "the parameter '{}' is {}, but must be float32 or float64", node.name(), parameter.dtype());
  }
}

// `next` gives the new value of a parameter, from the parameter and its gradient.
template <class Next>
void update_each(const Gradients& gradients, Next next) {
  require_trainable(gradients.parameters);
  require(gradients.values.size() == gradients.parameters.size(), "each parameter needs a gradient");
  for (size_t index = 0; index < gradients.parameters.size(); ++index) {
    const Var parameter = gradients.parameters[index];
    Graph& graph = parameter.graph();
    const Graph::Scope scope(graph, {parameter.node->origin.names, graph.origin().policy});
    opr::update(parameter, next(parameter, gradients.values[index]));
  }
}

Var with_penalty(Var gradient, Var parameter, double weight_decay) {
  return weight_decay == 0 ? gradient : gradient + parameter * weight_decay;
}

Var moving_average(Var parameter, std::string_view role, double decay, Var value) {
  const Var average = companion(parameter, role);
  const Var next = average * decay + value * (1 - decay);
  opr::update(average, next);
  return next;
}

// What Adam subtracts from each parameter.
class AdamStep {
 public:
  template <class Settings>
  AdamStep(Graph& graph, const Settings& adam)
      : rate_(adam.rate),
        beta1_(adam.beta1),
        beta2_(adam.beta2),
        epsilon_(adam.epsilon),
        count_(steps_taken(graph) + 1) {
    require(beta1_ >= 0 && beta1_ < 1 && beta2_ >= 0 && beta2_ < 1,
            "Adam's betas are {} and {}, but must be at least 0 and below 1", beta1_, beta2_);
  }

  Var operator()(Var parameter, Var gradient) const {
    const auto unbiasing = [&](double beta) {
      return opr::cast(1 / (1 - opr::elemwise(ElemwiseMode::Power, {beta, count_})), parameter.dtype());
    };
    const Var first = moving_average(parameter, kFirstMoment, beta1_, gradient);
    const Var second = moving_average(parameter, kSecondMoment, beta2_, gradient * gradient);
    return first * (rate_for(parameter, rate_) * unbiasing(beta1_)) /
           (opr::sqrt(second * unbiasing(beta2_)) + epsilon_);
  }

 private:
  opr::Term rate_;
  double beta1_, beta2_, epsilon_;
  Var count_;
};

Graph& graph_of(const Gradients& gradients) {
  require_trainable(gradients.parameters);
  return gradients.parameters[0].graph();
}

}  // namespace

Var dropout(Var x, double ratio) {
  require(ratio >= 0 && ratio < 1, "the ratio of dropout is {}, but must be at least 0 and below 1", ratio);
  if (ratio == 0) return x;
  const Var wide = opr::cast(x, is_narrow_float(x.dtype()) ? DType::Float32 : x.dtype());
  const Var key = opr::random_key(x.graph(), x.graph().nodes().size());
  return opr::cast(apply<opr::Dropout>({}, {key, wide, opr::scalar_like(wide, ratio)}), x.dtype());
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

Gradients gradients_of(Var loss, const Vars& parameters) {
  require_trainable(parameters);
  return {parameters, zeroed_for_empty_means(opr::grad(loss, parameters))};
}

Var norm_of(const Gradients& gradients) {
  require(!gradients.values.empty(), "there are no gradients");
  Vars sums;
  for (Var value : gradients.values) {
    const Var flat = opr::reshape(value, {product(value.shape())});
    sums.push_back(opr::cast(opr::sum(flat * flat, {0}, true), DType::Float64));
  }
  return opr::cast(opr::sqrt(opr::sum(opr::concat(sums, 0), {0})), gradients.values[0].dtype());
}

Gradients clip_by_norm(Gradients gradients, double max_norm) {
  require(max_norm > 0, "the largest norm is {}, but must be above 0", max_norm);
  constexpr double kGuard = 1e-6;  // PyTorch's.
  const Var factor = opr::elemwise(ElemwiseMode::Min, {max_norm / (norm_of(gradients) + kGuard), 1.0});
  for (Var& value : gradients.values) value = value * opr::cast(factor, value.dtype());
  return gradients;
}

void descend(const Gradients& gradients, const Sgd& sgd) {
  update_each(gradients, [&](Var parameter, Var gradient) {
    Var direction = with_penalty(gradient, parameter, sgd.weight_decay);
    if (sgd.momentum != 0) {
      const Var velocity = companion(parameter, kVelocity);
      direction = velocity * sgd.momentum + direction;
      opr::update(velocity, direction);
    }
    return parameter - direction * rate_for(parameter, sgd.rate);
  });
}

void descend(const Gradients& gradients, const Adam& adam) {
  const AdamStep step(graph_of(gradients), adam);
  update_each(gradients, [&](Var parameter, Var gradient) {
    return parameter - step(parameter, with_penalty(gradient, parameter, adam.weight_decay));
  });
}

void descend(const Gradients& gradients, const AdamW& adam) {
  const AdamStep step(graph_of(gradients), adam);
  update_each(gradients, [&](Var parameter, Var gradient) {
    const Var decayed = adam.weight_decay == 0
                            ? parameter
                            : parameter * (1 - rate_for(parameter, adam.rate) * adam.weight_decay);
    return decayed - step(parameter, gradient);
  });
}

bool belongs_to_optimizer(std::string_view state) {
  const auto has_role = [&](std::string_view role) { return state.ends_with(fmt::format(".{}", role)); };
  return state == kStepCounter ||
         std::ranges::any_of(std::array{kVelocity, kFirstMoment, kSecondMoment}, has_role);
}

}  // namespace graven::training
