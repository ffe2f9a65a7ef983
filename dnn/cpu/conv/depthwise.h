#pragma once

#include "dnn/cpu/conv/convolution_kernel.h"
#include "dnn/cpu/conv/depthwise_simd.h"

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

  void run(const Call& call) override;
  // Computes lines of output pixels of one image, counted over the batch, on this thread.
  void compute_lines(const Call& call, int thread, const float* w, Range lines, Lines input,
                     float* out) const {
    compute(call, thread, w, lines, {0, g.in_channels}, input, out);
  }
  Lines image_of(const Call& call, int64_t line) const;

  // Calls visit(band) for bands of at most `height` of these lines, each within one image.
  template <class Visit>
  void for_each_band(Range lines, int64_t height, Visit visit) const {
    for (int64_t line = lines.begin; line < lines.end;) {
      const int64_t end = std::min({line + height, lines.end, round_up(line + 1, g.height.out)});
      visit(Range{std::exchange(line, end), end});
    }
  }

  static constexpr int64_t kMostLines = 7;

 private:
  void run_by_channels(const Call& call, const float* w) const;
  void compute(const Call& call, int thread, const float* w, Range lines, Range own, Lines input,
               float* out) const;
  void describe_pieces(int64_t x, simd::DepthwiseTile::Piece* pieces) const;
  void fetch_ahead(Lines input, Range lines, int64_t x) const;

  const bool exceeds_cache_;
  const int64_t lanes_;
  simd::DepthwiseFunction function_ = nullptr;
  int64_t pieces_ = 1;                     // Of a filter row.
  int64_t piece_pixels_, pixel_step_ = 1;  // How many input pixels a piece reads, and how far apart.
  int64_t out_step_ =
      1;  // Between the pixels of a tile. Under a dilation, those that share inputs lie apart.
  WorkspaceLayout::Part<const float*> inputs_;
  WorkspaceLayout::Part<simd::DepthwiseTile::Piece> piece_table_;
};

}  // namespace graven::dnn::cpu
