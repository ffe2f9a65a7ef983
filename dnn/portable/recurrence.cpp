#include "dnn/portable/launch_list.h"

namespace graven::dnn::portable {
namespace {

Launch launch_of(const StateGemm& gemm_step) {
  return {gemm_step, gemm_step.m * gemm_step.n, 4 * gemm_step.k};
}

LaunchList recurrence(const Problem& problem) {
  using Phase = Recurrence::Phase;
  const auto& param = problem.param.as<schema::RecurrenceParam>();
  Recurrence r = recurrence_of(problem);
  const int64_t cells = r.batch * r.size;
  LaunchList list{.workspace_bytes = cells * Recurrence::PlaneCount * int64_t{sizeof(double)}};
  const auto add = [&](Phase phase) {
    r.phase = phase;
    list.launches.push_back({r, cells, 150});
  };
  const auto multiply = [&](Recurrence::Plane source, int64_t first_gate, int64_t gate_count) {
    list.launches.push_back(launch_of({.m = r.batch,
                                       .n = gate_count * r.size,
                                       .k = r.size,
                                       .row_stride = Recurrence::PlaneCount * r.size,
                                       .from = source * r.size,
                                       .to = (Recurrence::Products + first_gate) * r.size,
                                       .first_weight = first_gate * r.size * r.size,
                                       .k_stride = 1,
                                       .n_stride = r.size}));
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
  return list;
}

LaunchList recurrence_backward(const Problem& problem) {
  using Backward = RecurrenceBackward;
  using Phase = Backward::Phase;
  const auto& param = problem.param.as<schema::RecurrenceParam>();
  const Shape& dy = problem.inputs[Backward::Dy].shape;
  Backward r{.cell = param.cell,
             .steps = dy[0],
             .batch = dy[1],
             .size = dy[2],
             .gates = problem.outputs[0].shape[2] / dy[2],
             .slopes = problem.inputs[Backward::Slopes].shape[2] / dy[2]};
  const int64_t cells = r.batch * r.size;
  LaunchList list{.workspace_bytes = cells * Backward::PlaneCount * int64_t{sizeof(double)}};
  const auto add = [&](Phase phase) {
    r.phase = phase;
    list.launches.push_back({r, cells, 40});
  };
  const auto multiply = [&](int64_t first_gate, int64_t gate_count, Backward::Plane target) {
    list.launches.push_back(launch_of({.m = r.batch,
                                       .n = r.size,
                                       .k = gate_count * r.size,
                                       .row_stride = Backward::PlaneCount * r.size,
                                       .from = (Backward::Products + first_gate) * r.size,
                                       .to = target * r.size,
                                       .first_weight = first_gate * r.size * r.size,
                                       .k_stride = r.size,
                                       .n_stride = 1}));
  };
  const bool resets_first = r.cell == schema::RecurrentCell::Gru;
  add(Phase::Start);
  for (int64_t count = 0; count < r.steps; ++count) {
    r.step = param.reverse ? count : r.steps - 1 - count;
    add(Phase::Retreat);
    if (resets_first) {
      multiply(2, 1, Backward::ResetHidden);
      add(Phase::Reset);
    }
    multiply(0, resets_first ? 2 : r.gates, Backward::ViaWeights);
  }
  add(Phase::Finish);
  return list;
}

}  // namespace

Recurrence recurrence_of(const Problem& problem) {
  const auto& param = problem.param.as<schema::RecurrenceParam>();
  const Shape& y = problem.outputs[0].shape;
  return {.cell = param.cell,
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
}

// They are not naive where a back end runs their GEMM itself.
Rows recurrence_rows() {
  return {{"Recurrence", recurrence}, {"RecurrenceBackward", recurrence_backward}};
}

}  // namespace graven::dnn::portable
