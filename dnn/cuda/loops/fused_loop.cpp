#include <algorithm>

#include "dnn/cuda/device.h"
#include "dnn/cuda/loops/family.h"
#include "dnn/cuda/loops/loop_cache.h"
#include "dnn/cuda/stream.h"
#include "dnn/loops/lowering.h"
#include "dnn/operators.h"

namespace graven::dnn::cuda {
namespace {

using Address = LoopSource::Address;

const void* resolve(const Address& address, const Call& call) {
  switch (address.of) {
    case Address::Of::Input: return call.inputs[address.index];
    case Address::Of::Output: return call.outputs[address.index];
    case Address::Of::Workspace: return call.workspace;
    default: return queue_of(call).fault;
  }
}

class FusedLoop final : public Kernel {
 public:
  FusedLoop(const Fusion& fusion, std::shared_ptr<LoopCache::Loop> loop)
      : device_(device_of(fusion[0])),
        loop_(std::move(loop)),
        is_elemwise_(fusion.parts.size() == 1 && fusion[0].is<op::Elemwise, op::FusedElemwise>()) {
    if (!is_elemwise_) return;
    for (const TensorDesc& input : fusion[0].inputs)
      may_overwrite_.push_back(input.count() == fusion[0].outputs[0].count());
  }

  int64_t workspace_bytes() const override { return loop_->scheduled.schedule.workspace_bytes; }
  bool may_overwrite(size_t input) const override { return is_elemwise_ && may_overwrite_[input]; }

  void prepare(Weights& /*weights*/, Stream& stream) override {
    device_.loops().start_compiling(*loop_, device_);
    const std::vector<Address>& addresses = loop_->program->addresses();
    if (std::ranges::count(addresses, Address::Of::Fault, &Address::of) > 0)
      stream_of(stream).expect_faults();
    arguments_.assign(addresses.size(), 0);
    arguments_.insert(arguments_.end(), loop_->numbers.begin(), loop_->numbers.end());
  }

  void run(const Call& call) override {
    const Queue& queue = queue_of(call);
    const std::vector<Address>& addresses = loop_->program->addresses();
    const Schedule& schedule = loop_->scheduled.schedule;
    if (kernel_ == nullptr) kernel_ = loop_->program->kernel();
    std::ranges::transform(addresses, arguments_.begin(), [&](const Address& address) {
      return reinterpret_cast<int64_t>(resolve(address, call));
    });

    cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{.gridDim = dim3(schedule.blocks, schedule.parts),
                                    .blockDim = dim3(schedule.threads),
                                    .stream = queue.stream,
                                    .attrs = &overlap,
                                    .numAttrs = queue.hardware.has_clusters ? 1U : 0U};
    void* parameter = arguments_.data();
    for (int pass = 0; pass < schedule.launches; ++pass) {
      arguments_[addresses.size() + Slots::kPass] = pass;
      check(cudaLaunchKernelExC(&config, kernel_, &parameter), "launching a generated kernel");
    }
  }

 private:
  const CudaDevice& device_;
  std::shared_ptr<LoopCache::Loop> loop_;
  bool is_elemwise_;
  std::vector<bool> may_overwrite_;  // By input, if it is elementwise.
  cudaKernel_t kernel_ = nullptr;
  std::vector<int64_t> arguments_;
};

KernelPtr for_region(const Fusion& fusion) {
  std::shared_ptr<LoopCache::Loop> loop = device_of(fusion[0]).loops().find(fusion);
  return loop ? std::make_unique<FusedLoop>(fusion, std::move(loop)) : nullptr;
}

KernelPtr for_node(const Problem& problem) {
  return for_region(loops::alone(problem));
}

}  // namespace

FusionRules loop_rules() {
  return loops::region_rules(for_region);
}

Algorithms loop_algorithms() {
  Algorithms rows;
  for (const FusionRule& rule : loop_rules()) rows.push_back({rule.op, "loop", for_node});
  return rows;
}

// A Reduce by itself has kernels for every dtype, which need no compiling.
Preference select_loop(const Problem& problem) {
  return problem.is<op::Reduce>() ? Preference{"lines_in_parts", "lines"} : Preference();
}

}  // namespace graven::dnn::cuda
