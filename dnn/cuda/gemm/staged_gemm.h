#pragma once

#include "dnn/cuda/common/convolution.h"
#include "dnn/cuda/device.h"

// For the kernels that rearrange their operands as float32 in the workspace, and multiply them by cuBLAS.
namespace graven::dnn::cuda {

// 2-D, NHWC and without groups. With TF32, cuDNN's tensor cores are far ahead.
bool can_be_staged(const Problem& problem, const Convolution& convolution);

struct GemmShape {
  int64_t batch, m, n, k;
  bool transpose_a = false, transpose_b = false;
};

// A filter's gradient has few results of a long K. In so many parts, they fill the chip.
int64_t split_k_for(const GemmShape& shape, const Hardware& hardware);

class StagedGemm {
 public:
  // Which of the three matrices lie in the workspace.
  struct Staged {
    bool a = true, b = true, y = true;
  };
  struct Operands {
    float *a, *b, *y;
  };

  StagedGemm(const Device& device, const GemmShape& shape, Staged staged);

  // False if cuBLAS does not take it, or if its elements cannot be counted in ints.
  bool is_possible() const { return kernel_ != nullptr; }
  int64_t workspace_bytes() const { return rest_ + kernel_->workspace_bytes(); }
  Operands in_workspace(const Call& call) const;
  void run(const Call& call, const Operands& operands) const;

 private:
  int64_t b_, y_, rest_;  // Offsets in bytes.
  std::shared_ptr<Kernel> kernel_;
};

}  // namespace graven::dnn::cuda
