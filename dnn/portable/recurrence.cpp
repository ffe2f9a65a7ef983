#include "dnn/portable/recipe.h"

namespace graven::dnn::portable {
namespace {

Recipe recurrence(const Problem& problem) {
  using Phase = Recurrence::Phase;
  const auto& param = problem.param.as<schema::RecurrenceParam>();
  const Shape& y = problem.outputs[0].shape;
  Recurrence r{.cell = param.cell,
               .steps = y[0],
               .batch = y[1],
               .size = y[2],
               .gates = problem.inputs[0].shape[2] / y[2],
               .gate = Activation::of(param.gate),
               .candidate = Activation::of(param.candidate),
               .output = Activation::of(param.output),
               .clip = param.clip,
               .couple_forget = param.couple_forget,
               .has_extra = problem.inputs.size() == 5};
  const int64_t cells = r.batch * r.size;
  Recipe recipe{.workspace_bytes = cells * Recurrence::PlaneCount * int64_t{sizeof(double)}};
  const auto add = [&](Phase phase) {
    r.phase = phase;
    recipe.passes.push_back(phase == Phase::Multiply ? Pass{r, cells * r.gate_count, 4 * r.size}
                                                     : Pass{r, cells, 150});
  };
  const auto multiply = [&](Recurrence::Plane source, int64_t first_gate, int64_t gate_count) {
    std::tie(r.source, r.first_gate, r.gate_count) = std::tie(source, first_gate, gate_count);
    add(Phase::Multiply);
  };
  add(Phase::Start);
  for (int64_t count = 0; count < r.steps; ++count) {
    r.step = param.reverse ? r.steps - 1 - count : count;
    if (r.cell == schema::RecurrentCell::Gru) {
      multiply(Recurrence::Hidden, 0, 2);
      add(Phase::Reset);
      multiply(Recurrence::ResetHidden, 2, 1);
    } else {
      multiply(Recurrence::Hidden, 0, r.gates);
    }
    add(Phase::Update);
  }
  return recipe;
}

}  // namespace

Rows recurrence_rows() {
  return {{"Recurrence", recurrence, true}};
}

}  // namespace graven::dnn::portable
