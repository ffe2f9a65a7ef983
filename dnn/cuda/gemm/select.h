#pragma once

#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/gemm/sm90/lowering.h"
#include "dnn/cuda/profile.h"

namespace graven::dnn::cuda {

// The rule for the implicit GEMM on Hopper.
class TilingRule {
 public:
  TilingRule(const Problem& problem, const Lowered& lowered);

  GemmTiling tiling() const;
  // Among those with the schedule Blocks.
  GemmTiling blocks() const;
  // Whether the libraries' kernels beat blocks().
  bool libraries_beat_blocks() const;
  // Whether tiling() beats the libraries' kernels.
  bool beats_libraries() const;

 private:
  GemmTiling small_blocks() const;
  bool libraries_win_volume() const;

  const Lowered& lowered_;
  EpiloguePlan epilogue_;
  const GpuProfile& profile_;
  const GpuProfile::Gemm& limits_ = profile_.gemm;
  int64_t multiprocessors_ = profile_.hardware.multiprocessors;
  int64_t n_ = lowered_.given.group_outputs(), steps_ = lowered_.steps();
};

}  // namespace graven::dnn::cuda
