#pragma once

#include <array>

#include "dnn/cpu/conv/dense_convolution.h"
#include "dnn/cpu/conv/direct_pixels.h"
#include "dnn/cpu/conv/winograd_simd.h"

namespace graven::dnn::cpu {

// How tiles cover one axis. Under a dilation, those of each phase take turns.
struct AxisTiling {
  AxisTiling(const WindowAxis& window, int64_t method_points)
      : axis(window),
        points(axis.taps == 1 ? 1 : method_points),
        outputs(points - axis.taps + 1),
        period(outputs * axis.dilation),
        count(axis.out / period * axis.dilation + std::min(axis.dilation, axis.out % period)) {}

  int64_t first_pixel(int64_t tile) const {
    return axis.dilation == 1 ? tile * period : tile / axis.dilation * period + tile % axis.dilation;
  }
  int64_t tile_of(int64_t pixel) const { return pixel / period * axis.dilation + pixel % axis.dilation; }
  // How many outputs of the tile that starts at this pixel lie in the image.
  int64_t outputs_inside(int64_t first) const {
    return first + period <= axis.out ? outputs : ceil_div(axis.out - first, axis.dilation);
  }

  WindowAxis axis;
  int64_t points, outputs, period, count;
};

// Null unless the window is a square or a line that has a method with so many points.
const simd::WinogradKernels* winograd_kernels_for(const WindowGeometry& g, int64_t points);

// What the variants of Winograd's method share: where their tiles lie, and which of those must be computed
// directly.
class TiledConvolution : public DenseConvolution {
 public:
  void prepare(Weights& weights, Stream& stream) override;
  void run(const Call& call) override { run_on(call, call.in<float>(0)); }
  // The tiles read `image`, and the direct method input 0.
  void run_on(const Call& call, const float* image);

 protected:
  static bool supports(const Problem& problem, int method_points);
  // `given` is the problem itself, or the one that was folded into it.
  TiledConvolution(const Problem& problem, int method_points, const Problem& given);

  // Must leave the outputs of a tile alone unless it `is_accurate`.
  virtual void compute_tiles(const Call& call) = 0;
  // Also finds whether the tile is accurate.
  void transform_input(const Call& call, int64_t tile, const Pixel& corner, float* points,
                       int64_t point_stride, int64_t spread) const;
  bool is_accurate(const Call& call, int64_t tile) const { return is_accurate_.in(call)[tile]; }

  // Calls visit(tile, its first output pixel). It counts along, since dividing would cost as much as a
  // transform.
  template <class Visit>
  void for_each_tile(Range tiles, Visit visit) const {
    int64_t column = tiles.begin % across.count;
    int64_t row = tiles.begin / across.count % down.count;
    int64_t sample = tiles.begin / across.count / down.count;
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      visit(tile, Pixel{.n = sample, .y = down.first_pixel(row), .x = across.first_pixel(column)});
      if (++column == across.count) column = 0, ++row;
      if (row == down.count) row = 0, ++sample;
    }
  }
  // The pixels of a tile, as its transforms take them.
  using InputPixels = std::array<const float*, simd::kMostWinogradPoints>;
  using PixelOffsets = std::array<int64_t, simd::kMostWinogradPoints>;
  PixelOffsets outputs_at(const Pixel& corner) const;

  const simd::WinogradKernels& kernels;
  const int64_t lanes = simd::gemm_kernels().lanes;
  const AxisTiling down, across;
  const int64_t point_count = down.points * across.points, tile_count = g.batch * down.count * across.count;

 private:
  void weigh_group(const float* w, int64_t group, float* packed) const;
  bool transform_planes(const Pixel& corner, float* points, int64_t point_stride) const;
  simd::WinogradPatch patch_of(const InputPixels& pixels, const Pixel& corner, int64_t group) const;
  InputPixels inputs_at(const Pixel& corner) const;

  // Of a volume, the axis whose taps count as channels. The image has `channels_` of those in each pixel.
  WindowAxis stack_;
  int64_t channels_;
  DirectPixels<float> direct_;
  int64_t whole_taps_;
  PackedOperand channel_scales_;
  WorkspaceLayout::Part<bool> is_accurate_;
  const float *image_ = nullptr, *scales_ = nullptr;  // Of this run.
  std::vector<float> zeros_;
  // Of the pixels of a tile that meets no border, from its first.
  PixelOffsets input_offsets_{}, output_offsets_{};
};

// The variant with a transformed filter and so many points along an axis, or null.
std::unique_ptr<TiledConvolution> make_winograd(const Problem& problem, int points, const Problem& given);

bool supports_lean_winograd(const Problem& problem);

// Of a volume's window, the depth, unless that is its only axis. Otherwise an axis of one pixel.
WindowAxis stacked_axis(const WindowGeometry& g);

// The convolution of images at stride 1 that one with a wide or deep window folds into.
std::optional<Problem> folded_problem(const Problem& problem);

}  // namespace graven::dnn::cpu
