#pragma once

#include "dnn/cpu/dense_convolution.h"

namespace graven::dnn::cpu {

// Convolution as a matrix product whose rows are read in place, through a table of addresses.
class IndirectConvolution final : public DenseConvolution {
 public:
  // A kernel that works by lines is used through `compute_line` instead of `run`.
  explicit IndirectConvolution(const Problem& problem, bool by_lines = false);

  // Whether each output cell reads just the input cell at the same place.
  bool is_pointwise() const { return is_pointwise_; }
  void run(const Call& call) override;
  // Computes one line of output cells, counted over the batch, on this thread. The filter must be a constant.
  // A pointwise convolution may be given its input line in place of input 0.
  void compute_line(const Call& call, int thread, int64_t line, const float* input_line, float* out);

 private:
  // Where one product starts.
  struct Start {
    int64_t cell;
    const float* x;  // At that cell if pointwise, else the whole input.
    const float* w;
    float* out;
  };

  void run_task(const Call& call, int thread, int64_t index, const Start& start);
  void fill_table(const float* x, Range rows, const float** table, float* patches) const;
  void fill_stretch(const float* line, int64_t left, int64_t count, const float** runs,
                    float*& patches) const;

  Gemm gemm_;
  bool is_pointwise_;
  int64_t run_taps_;  // Neighbouring taps that are read as one run.
  int64_t segments_;
  std::vector<float> zeros_;
  Shape tabled_task_ = Shape(threads);  // Per thread.
  WorkspaceLayout::Part<const float*> table_;
  WorkspaceLayout::Part<float> patches_;
};

}  // namespace graven::dnn::cpu
