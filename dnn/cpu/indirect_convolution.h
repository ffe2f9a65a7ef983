#pragma once

#include "dnn/cpu/dense_convolution.h"
#include "dnn/cpu/last_prepared.h"

namespace graven::dnn::cpu {

// Convolution as a matrix product whose rows are read in place, through a table of addresses.
template <class T>
class IndirectConvolution final : public DenseConvolution {
 public:
  static bool supports(const Problem& problem, bool paired = false) {
    return ConvolutionKernel::supports(problem, dtype_of<T>()) && (!paired || can_pair(problem));
  }
  // A kernel that works by lines is used through `compute_line` instead of `run`.
  explicit IndirectConvolution(const Problem& problem, bool paired = false, bool by_lines = false);

  // Whether each output cell reads just the input cell at the same place.
  bool is_pointwise() const { return is_pointwise_; }
  // A paired product does not skip the padding.
  bool recommended() const override {
    return gemm_.is_recommended(threads) && (!gemm_.is_paired() || share_of_work() > 0.85);
  }
  void run(const Call& call) override;
  // Computes one line of output cells, counted over the batch, on this thread. The filter must be a constant.
  // A pointwise convolution may be given its input line in place of input 0.
  void compute_line(const Call& call, int thread, int64_t line, const T* input_line, T* out);

 private:
  // Where one product starts.
  struct Start {
    int64_t cell;
    const T* x;  // At that cell if pointwise, else the whole input.
    const T* w;
    T* out;
  };

  void run_task(const Call& call, int thread, int64_t index, const Start& start);
  void fill_table(const T* x, Range rows, const T** table, T* patches) const;
  void fill_stretch(const T* line, int64_t left, int64_t count, const T** runs, T*& patches) const;

  BasicGemm<T> gemm_;
  bool is_pointwise_;
  int64_t run_taps_;  // Neighbouring taps that are read as one run.
  int64_t segments_;
  std::vector<T> zeros_;
  LastPrepared last_rows_{threads};
  WorkspaceLayout::Part<const T*> table_;
  WorkspaceLayout::Part<T> patches_, scratch_;
};

}  // namespace graven::dnn::cpu
