#pragma once

#include <atomic>
#include <functional>
#include <set>

#include "runtime/planning/select_kernels.h"
#include "runtime/state_store.h"

namespace graven::runtime {

class Frame;

// Called in place of each step that has work to do; it must call `run_step`.
using Observer = FunctionRef<void(const Step& step, FunctionRef<void()> run_step)>;

// What the frames of one context share: that of its graph, and those of the bodies inside it.
struct Run {
  void fail_if_cancelled() const {
    require(!is_cancelled.load(std::memory_order_relaxed), "the run was cancelled");
  }

  dnn::Stream& stream;
  StateStore& states;
  Progress progress;
  const Observer* observer = nullptr;
  // Sees the outputs of a body, in the device's memory, each time that it has run.
  std::function<void(const Graph& body, std::span<const View> outputs)> after_body;
  // Called between the iterations of a loop. It may throw, to end the run.
  std::function<void()> between_iterations;
  std::atomic<bool> is_cancelled = false;
  // Those that have run, and whose next shapes can be foreseen.
  std::set<std::pair<Frame*, size_t>> growing_stages;
};

}  // namespace graven::runtime
