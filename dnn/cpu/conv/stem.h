#pragma once

#include "dnn/cpu/conv/dense_convolution.h"
#include "dnn/cpu/conv/stem_simd.h"

namespace graven::dnn::cpu {

// The first convolution of a network, reading the few planes of its image as the caller has them, in NCHW.
class Stem final : public DenseConvolution {
 public:
  static bool supports(const Problem& problem);
  explicit Stem(const Problem& convolution);

  // Input 0 holds the planes.
  void run(const Call& call) override;
  // Computes one line of output pixels, counted over the batch, on this thread.
  void compute_line(const Call& call, int thread, int64_t line, float* out) const;

 private:
  void copy_window_rows(const float* planes, int64_t y, float* rows) const;

  const simd::StemFunction function_ = simd::stem_function(g.width.stride);
  const Gemm gemm_{{g.width.out, g.out_channels, g.taps() * g.in_channels}, 1};
  const int64_t row_size_ = g.width.source(g.width.out - 1, g.width.taps - 1) + g.width.pad_begin + 1;
  Shape offsets_;  // In the copied rows, of each weight's input for the first pixel.
  WorkspaceLayout::Part<float> rows_;
};

}  // namespace graven::dnn::cpu
