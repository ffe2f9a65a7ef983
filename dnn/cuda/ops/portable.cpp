#include "dnn/cuda/ops/portable.h"

#include <algorithm>

#include "dnn/cuda/loops/copy.h"
#include "dnn/cuda/ops/family.h"
#include "dnn/cuda/ops/parallel.h"
#include "dnn/cuda/ops/portable_kernel.h"
#include "dnn/cuda/stream.h"
#include "dnn/geometry.h"
#include "dnn/portable/launch_list.h"

namespace graven::dnn::cuda {
namespace {

class PortableKernel final : public Kernel {
 public:
  PortableKernel(const Problem& problem, LastLaunch last)
      : list_(portable::launches_for(problem)),
        last_(std::move(last)),
        operands_(portable::describe_operands(problem)),
        in_double_(portable::needs_double(problem)),
        has_indices_(list_.has_float_indices ||
                     std::ranges::any_of(problem.inputs, is_integer, &TensorDesc::dtype)) {
    if (last_.run) list_.launches.pop_back();
  }

  int64_t workspace_bytes() const override {
    return last_.run ? last_.workspace_bytes : list_.workspace_bytes;
  }

  void prepare(Weights& /*weights*/, Stream& stream) override {
    if (has_indices_) stream_of(stream).expect_faults();
  }

  void run(const Call& call) override {
    portable::bind(operands_, call);
    for (const portable::Launch& launch : list_.launches) {
      const auto* copy = std::get_if<portable::StridedCopy>(&launch.functor);
      if (copy != nullptr && copy->source.count() == launch.items) {
        // Our own copy moves whole vectors.
        cuda::run(queue_of(call),
                  StridedCopy{operands_.outputs[0].element_bytes, copy->source,
                              make_indexer({launch.items}, {1}), call.inputs[0], call.outputs[0]});
      } else if (const auto* gemm = std::get_if<portable::StateGemm>(&launch.functor)) {
        multiply_state(queue_of(call), *gemm, operands_);
      } else {
        cuda::run(queue_of(call), launch.functor, launch.items, operands_, in_double_);
      }
    }
    if (last_.run) last_.run(queue_of(call), operands_);
  }

 private:
  portable::LaunchList list_;
  LastLaunch last_;
  portable::Operands operands_;
  bool in_double_, has_indices_;
};

}  // namespace

KernelPtr make_portable_kernel(const Problem& problem, LastLaunch last) {
  return std::make_unique<PortableKernel>(problem, std::move(last));
}

Algorithms portable_algorithms() {
  return portable::algorithms("portable",
                              [](const Problem& problem) { return make_portable_kernel(problem); });
}

}  // namespace graven::dnn::cuda
