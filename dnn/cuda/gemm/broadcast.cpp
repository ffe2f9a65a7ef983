// cuBLAS steps through a batch by one stride for each operand. An operand that is broadcast along only some
// axes of the batch is first copied out along them.
#include <array>

#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/gemm/family.h"
#include "dnn/cuda/libraries/family.h"
#include "dnn/cuda/loops/copy.h"
#include "dnn/cuda/stream.h"

namespace graven::dnn::cuda {
namespace {

class BroadcastGemm final : public Kernel {
 public:
  BroadcastGemm(Problem problem, const MatMulGeometry& g) : input_count_(problem.inputs.size()) {
    for (size_t input : {0, 1}) {
      if ((input == 0 ? g.a_matrix : g.b_matrix).rank <= 1) continue;
      TensorDesc& operand = problem.inputs[input];
      Shape whole = problem.outputs[0].shape;
      std::copy(operand.shape.end() - 2, operand.shape.end(), whole.end() - 2);
      const Indexer from = broadcast_indexer(std::exchange(operand.shape, whole), whole);
      copies_.push_back(
          {input,
           copied_bytes_,
           {static_cast<int>(size_of(operand.dtype)), from, make_indexer({operand.count()}, {1})}});
      copied_bytes_ += round_up(operand.bytes(), kLibraryAlignment);
      problem.constants[input] = {};
    }
    gemm_ = cublas_gemm(problem);
  }

  bool is_possible() const {
    constexpr int64_t kMostCopiedBytes = int64_t{1} << 30;
    return gemm_ && copied_bytes_ <= kMostCopiedBytes;
  }
  int64_t workspace_bytes() const override { return copied_bytes_ + gemm_->workspace_bytes(); }

  void run(const Call& call) override {
    auto* workspace = static_cast<std::byte*>(call.workspace);
    std::array<const void*, 4> inputs{};
    std::copy_n(call.inputs, input_count_, inputs.begin());
    for (auto& [input, offset, copy] : copies_) {
      copy.to = workspace + offset;
      copy.from = std::exchange(inputs[input], copy.to);
      cuda::run(queue_of(call), copy);
    }
    gemm_->run({inputs.data(), call.outputs, workspace + copied_bytes_, call.stream});
  }

 private:
  struct Copy {
    size_t input;
    int64_t offset;
    StridedCopy strided;
  };

  size_t input_count_;
  std::vector<Copy> copies_;
  int64_t copied_bytes_ = 0;
  KernelPtr gemm_;
};

KernelPtr create(const Problem& problem) {
  const MatMulGeometry g = as_gemm(problem).value();
  if (g.a_matrix.rank <= 1 && g.b_matrix.rank <= 1) return nullptr;
  auto kernel = std::make_unique<BroadcastGemm>(problem, g);
  return kernel->is_possible() ? std::move(kernel) : nullptr;
}

}  // namespace

Algorithms broadcast_gemm_algorithms() {
  return {{"MatMul", "cublas_broadcast", create}};
}

}  // namespace graven::dnn::cuda
