#include "runtime/growing_stage.h"

#include <algorithm>

namespace graven::runtime {

bool GrowingStage::continues_trend(const Plan& plan) {
  const Shape& values = plan.symbol_values;
  const bool continues = values == next_values_ && values != values_;
  next_values_.resize(values_.size());
  for (size_t index = 0; index < values_.size(); ++index)
    next_values_[index] = 2 * values[index] - values_[index];
  values_ = values;

  size_t kept = 0;
  for (size_t index = 0; index < std::min(steps_.size(), plan.steps.size()); ++index)
    kept += steps_[index].bound == plan.steps[index].bound ? 1 : 0;
  changes_little_ = 2 * kept >= plan.steps.size();
  steps_ = plan.steps;
  return continues;
}

bool GrowingStage::has_changed(size_t index, const Step& step, const Memory& memory) const {
  const auto has_moved = [&](size_t storage) {
    return storage != Wiring::kNoStorage && memory.addresses[storage] != recorded_addresses_[storage];
  };
  return step.bound != recorded_steps_[index].bound || std::ranges::any_of(step.wiring->inputs, has_moved) ||
         std::ranges::any_of(step.wiring->outputs, has_moved);
}

dnn::Recording* GrowingStage::revise(const Plan& plan, const Memory& memory,
                                     FunctionRef<void(size_t step)> run_step) {
  if (!recording_) return nullptr;
  // A revision that fails, or throws, leaves no recording.
  dnn::RecordingPtr recording = std::move(recording_);
  auto* const revisable = dynamic_cast<dnn::RevisableRecording*>(recording.get());
  // The layout decides which steps there are, and which wait for each other.
  if (revisable == nullptr || plan.layout != recorded_layout_ || memory.arena != recorded_arena_)
    return nullptr;
  changed_.clear();
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    if (has_changed(index, plan.steps[index], memory)) changed_.push_back(index);
  }
  if (!changed_.empty()) {
    if (!revisable->revise(changed_, run_step)) return nullptr;
    note_recorded(plan, memory);
    ++revisions_;
  }
  recording_ = std::move(recording);
  return revisable;
}

bool GrowingStage::wants_recording() {
  // A recording costs about what so many runs gain by it.
  constexpr int64_t kRevisionsToPay = 8, kLongestPause = 255;
  if (revisions_ >= kRevisionsToPay) pause_ = runs_to_wait_ = 0;
  if (runs_to_wait_-- > 0) return false;
  runs_to_wait_ = pause_;
  pause_ = std::min(2 * pause_ + 1, kLongestPause);
  revisions_ = 0;
  return true;
}

void GrowingStage::keep(dnn::RecordingPtr recording, const Plan& plan, const Memory& memory) {
  recording_ = std::move(recording);
  note_recorded(plan, memory);
}

void GrowingStage::note_recorded(const Plan& plan, const Memory& memory) {
  recorded_steps_ = plan.steps;
  recorded_kernels_ = plan.kernels;
  recorded_layout_ = plan.layout;
  recorded_arena_ = memory.arena;
  recorded_addresses_.assign(memory.addresses.begin(), memory.addresses.end());
}

}  // namespace graven::runtime
