#include "runtime/body_call.h"

namespace graven::runtime {

BodyCall::BodyCall(const Model& body, Run& run)
    : body_(body),
      run_(run),
      frame_(body, run),
      inputs_(body.graph().inputs().size()),
      outputs_(body.graph().outputs().size()),
      buffers_(outputs_.size()) {}

void* BodyCall::buffer_for(size_t output, size_t side) {
  return buffers_[output][side].reserve(body_, outputs_[output].desc.bytes(), "a result of a body");
}

std::span<const View> BodyCall::run(const Frame& outer, ResultPlacer place, size_t side, bool keeps_outputs) {
  const Schedule& schedule = body_.schedule();
  const auto storage_of = [&](size_t output) { return schedule.storage(schedule.results()[output].var); };
  const auto is_computed_in_place = [&](size_t output) {
    return schedule.output_holding(storage_of(output).id()) == output;
  };
  frame_.enter(inputs_, &outer);
  for (size_t stage = 0; stage < schedule.stages().size(); ++stage) {
    const Plan& plan = frame_.enter_stage(stage, place);
    for (size_t index = 0; index < plan.results.size(); ++index) {
      const size_t output = body_.stage_graph(stage).results[index].output;
      outputs_[output].desc = plan.results[index];
      if (!is_computed_in_place(output)) continue;
      // If a later stage reshapes it, its type is not known yet.
      const bool is_final = body_.stage_graph(stage).results[index].var == schedule.results()[output].var;
      frame_.place_result(storage_of(output), outputs_[output].desc.bytes(), [&] {
        void* wanted = is_final ? place(output, outputs_[output].desc) : nullptr;
        return wanted != nullptr ? wanted : buffer_for(output, side);
      });
    }
    frame_.run_stage();
  }

  for (size_t output = 0; output < outputs_.size(); ++output) {
    View& view = outputs_[output];
    view.data = frame_.address_of(storage_of(output));
    // In a loop, a carried value has the same position among the inputs and the outputs.
    const bool is_handed_on = output < inputs_.size() && storage_of(output) == body_.graph().inputs()[output];
    if (!keeps_outputs || is_computed_in_place(output) || is_handed_on) continue;
    void* kept = buffer_for(output, side);
    run_.stream.copy(kept, std::exchange(view.data, kept), view.desc.bytes());
  }
  if (run_.after_body) run_.after_body(body_.graph(), outputs_);
  return outputs_;
}

}  // namespace graven::runtime
