#include "dnn/cuda/ops/recurrence.h"

#include <algorithm>

#include "dnn/cuda/device.h"
#include "dnn/cuda/ops/family.h"
#include "dnn/cuda/stream.h"
#include "dnn/portable/launch_list.h"

namespace graven::dnn::cuda {
namespace {

using Plan = PersistentRecurrence;

// Of a step, roughly: a fixed delay, the reads of shared memory, and fetching the hidden state.
int64_t cycles_of(const Plan& p) {
  constexpr int64_t kDelay = 2000, kFloatsPerCycle = 32, kWordsPerCycle = 4;
  const int64_t read = (p.layer.gates + Plan::kSamples) * p.padded_size * Plan::kThreads / p.lanes;
  const int64_t fetched = std::min<int64_t>(p.samples, p.layer.batch) * p.layer.size;
  return ceil_div(p.layer.batch, int64_t{p.samples} * p.blocks_down) *
         (kDelay + read / kFloatsPerCycle + fetched / kWordsPerCycle);
}

// Each block has a multiprocessor to itself.
std::optional<Plan> plan_for(const Problem& problem) {
  const Hardware& hardware = device_of(problem).hardware();
  const portable::Recurrence layer = portable::recurrence_of(problem);
  std::optional<Plan> best;
  for (const int lanes : {32, 16, 8}) {
    for (const int groups_down : {1, 2, 4}) {
      const int cells = Plan::kThreads / lanes / groups_down;
      const int samples = groups_down * Plan::kSamples;
      const int64_t across = ceil_div(layer.size, cells);
      if (across > hardware.multiprocessors) continue;
      const Plan plan{
          .layer = layer,
          .reverse = problem.param.as<schema::RecurrenceParam>().reverse,
          .lanes = lanes,
          .cells = cells,
          .samples = samples,
          .padded_size =
              static_cast<int>(round_up(layer.size, lanes * kVectorBytes / int64_t{sizeof(float)})),
          .blocks_across = static_cast<int>(across),
          .blocks_down =
              static_cast<int>(std::min(ceil_div(layer.batch, samples), hardware.multiprocessors / across))};
      if (plan.shared_bytes() <= hardware.shared_bytes && (!best || cycles_of(plan) < cycles_of(*best)))
        best = plan;
    }
  }
  return best;
}

class PersistentKernel final : public Kernel {
 public:
  PersistentKernel(const Problem& problem, const Plan& plan)
      : plan_(plan), operands_(portable::describe_operands(problem)) {}

  int64_t workspace_bytes() const override { return plan_.workspace_words() * int64_t{sizeof(uint64_t)}; }
  void prepare(Weights& /*weights*/, Stream& stream) override { stream_of(stream).expect_faults(); }

  void run(const Call& call) override {
    portable::bind(operands_, call);
    cuda::run(queue_of(call), plan_, operands_);
  }

 private:
  Plan plan_;
  portable::Operands operands_;
};

KernelPtr create(const Problem& problem) {
  constexpr int64_t kMostResults = 1 << 30;  // Steps and samples are counted in ints.
  const int64_t results = problem.outputs[0].count();
  if (results == 0 || results > kMostResults || portable::needs_double(problem)) return nullptr;
  const std::optional<Plan> plan = plan_for(problem);
  return plan ? std::make_unique<PersistentKernel>(problem, *plan) : nullptr;
}

}  // namespace

Algorithms recurrence_algorithms() {
  return {{"Recurrence", "persistent", create}};
}

}  // namespace graven::dnn::cuda
