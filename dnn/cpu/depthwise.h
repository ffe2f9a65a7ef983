#pragma once

#include "dnn/cpu/convolution_kernel.h"
#include "dnn/cpu/simd/depthwise.h"

namespace graven::dnn::cpu {

// Also takes narrow groups, with as many outputs as inputs.
class DepthwiseConvolution final : public ConvolutionKernel {
 public:
  // The input lines of one image. Line y is at position y % count, so a few recent lines can stand in for
  // all.
  struct Lines {
    const float* first;
    int64_t count;
  };

  static bool supports(const Problem& problem);
  explicit DepthwiseConvolution(const Problem& problem);

  bool recommended() const override;
  void run(const Call& call) override;
  // Computes one line of output cells, counted over the batch, on this thread.
  void compute_line(const Call& call, int thread, const float* w, int64_t line, Lines input,
                    float* out) const;
  Lines image_of(const Call& call, int64_t line) const;

 private:
  const float* line_at(Lines input, int64_t y, int64_t tap) const;
  void fill_table(Lines input, int64_t y, Range taps, int64_t left, const float** table) const;
  void fetch_ahead(Lines input, int64_t y, Range taps, int64_t x) const;

  const bool exceeds_cache_;
  const int64_t lanes_;
  simd::DepthwiseFunction function_ = nullptr;
  int64_t rows_per_filter_row_ = 1;
  Shape columns_;  // The input columns that one filter row reads, from the group's first.
  std::vector<float> zeros_;
  WorkspaceLayout::Part<const float*> table_;
};

}  // namespace graven::dnn::cpu
