#include "training/schedules.h"

#include <numbers>

#include "opr/elemwise.h"
#include "opr/state.h"

namespace graven::training {
namespace {

using enum ElemwiseMode;

// `remaining` takes the progress after the warm-up, from 0 to 1, and falls from 1 to 0.
Var warm_up_and_decay(Graph& graph, const Schedule& schedule, Var (*remaining)(Var progress)) {
  require(schedule.warmup >= 0 && schedule.warmup < schedule.steps,
          "a schedule of {} steps cannot warm up for {}", schedule.steps, schedule.warmup);
  const auto warmup = static_cast<double>(schedule.warmup);
  const Var step = steps_taken(graph);
  const Var progress = opr::clip((step - warmup) / (static_cast<double>(schedule.steps) - warmup), 0.0, 1.0);
  const Var decayed = remaining(progress) * (schedule.peak - schedule.last) + schedule.last;
  if (schedule.warmup == 0) return decayed;
  return opr::where(opr::elemwise(Less, {step, warmup}), step * (schedule.peak / warmup), decayed);
}

}  // namespace

Var steps_taken(Graph& graph) {
  for (const Node& node : graph.nodes()) {
    if (node.is<opr::State>() && node.name() == kStepCounter) return node.output();
  }
  const Var count = opr::state(graph, std::string(kStepCounter), Tensor::filled({DType::Float64, {}}, 0));
  opr::update(count, count + 1);
  return count;
}

Var linear_schedule(Graph& graph, const Schedule& schedule) {
  return warm_up_and_decay(graph, schedule, [](Var progress) { return 1 - progress; });
}

Var cosine_schedule(Graph& graph, const Schedule& schedule) {
  return warm_up_and_decay(graph, schedule, [](Var progress) {
    return 0.5 + 0.5 * opr::elemwise(Cos, {progress * std::numbers::pi});
  });
}

Var step_schedule(Graph& graph, double rate, int64_t period, double factor) {
  require(period > 0, "the period is {} steps, but must be 1 or more", period);
  // Half a step more keeps the quotient clear of rounding.
  const Var periods = opr::elemwise(Floor, {(steps_taken(graph) + 0.5) / static_cast<double>(period)});
  return rate * opr::elemwise(Power, {factor, periods});
}

}  // namespace graven::training
