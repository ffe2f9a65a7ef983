#pragma once

#include "dnn/revisable_recording.h"
#include "runtime/planning/plan.h"

namespace graven::runtime {

// One recording for a stage whose shapes never repeat but grow steadily, as a decoder's do. For each new
// plan, only the steps that have another kernel or other addresses are recorded again.
class GrowingStage {
 public:
  // Where a plan is to run.
  struct Memory {
    const void* arena;
    std::span<void* const> addresses;  // By storage.
  };

  // Notes a run. True if its symbols differ from the last run's by what those did from the ones before.
  bool continues_trend(const Plan& plan);
  // Whether most steps of that run have the kernels that they had in the last.
  bool changes_little() const { return changes_little_; }
  // What the trend leads to, as Plan::symbol_values.
  const Shape& next_symbol_values() const { return next_values_; }

  // Makes the recording one of this plan, and gives it. Null if there is none, or it is of no more use.
  dnn::Recording* revise(const Plan& plan, const Memory& memory, FunctionRef<void(size_t step)> run_step);
  // Asked on each run without a recording. After some that were soon of no use, it is true ever more seldom.
  bool wants_recording();
  void keep(dnn::RecordingPtr recording, const Plan& plan, const Memory& memory);

 private:
  bool has_changed(size_t index, const Step& step, const Memory& memory) const;
  void note_recorded(const Plan& plan, const Memory& memory);

  // Of the last run. The kernels may be gone.
  Shape values_, next_values_;
  Steps steps_;
  bool changes_little_ = false;

  dnn::RecordingPtr recording_;
  // What it stands for.
  Steps recorded_steps_;
  KernelBatches recorded_kernels_;
  std::shared_ptr<const MemoryLayout> recorded_layout_;
  const void* recorded_arena_ = nullptr;
  std::vector<void*> recorded_addresses_;

  std::vector<size_t> changed_;
  int64_t revisions_ = 0, pause_ = 0, runs_to_wait_ = 0;
};

}  // namespace graven::runtime
