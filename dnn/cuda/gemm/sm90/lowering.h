#pragma once

#include <optional>
#include "dnn/cuda/gemm/sm90/kernels.h"
#include "dnn/geometry.h"

namespace graven::dnn::cuda {

// A convolution as the kernel sees it. TMA needs channels in multiples of 8. Others, as in a
// network's stem, go through space-to-depth, after which the taps of a row lie side by side and count as the
// channels of one.
struct Lowered {
  WindowGeometry given, geometry;
  std::optional<SpaceToDepth> repack;
  // Among the inputs of a fused step. A stem's Cast and Transpose come first, as does the
  // multiplication by `factors`.
  size_t x_input = 0, first_own_input = 0;
  std::optional<size_t> factors_input;
  // The result is one half of the output channels, activated, times the other half.
  struct Glu {
    int gate_half;
    Activation activation;
  };
  std::optional<Glu> glu;

  explicit Lowered(const WindowGeometry& g);

  // Whether space-to-depth has added taps, with zeros for weights.
  bool pads_window() const {
    return repack &&
           (given.height.taps % given.height.stride != 0 || given.width.taps % given.width.stride != 0);
  }
  bool is_pointwise() const {
    return is_planar(geometry) && is_identity(geometry.height) && is_identity(geometry.width) &&
           pixel_stride() == geometry.group_inputs();
  }
  GemmRows rows() const {
    if (is_pointwise()) return GemmRows::Pixels;
    if (geometry.groups > 1) return GemmRows::GroupWindows;
    return is_planar(geometry) ? GemmRows::ImageWindows : GemmRows::VolumeWindows;
  }
  int64_t pixel_stride() const { return repack ? repack->channels : geometry.in_channels; }
  int64_t row_pixels() const { return repack ? repack->width : geometry.width.in; }
  int64_t image_count() const { return geometry.batch * geometry.height.in * row_pixels() * pixel_stride(); }
  int64_t steps_per_tap() const { return ceil_div(geometry.group_inputs(), kGemmStepK); }
  int64_t steps() const { return geometry.taps() * steps_per_tap(); }
  int64_t tiles(int m, int n) const {
    return ceil_div(given.batch * given.out_pixels(), m) * ceil_div(given.group_outputs(), n) * given.groups;
  }

  // Where the channels of one of the given taps start along the K of the GEMM.
  int64_t k_of(int64_t tap) const;
};

// Of a MatMul or a forward convolution. Empty if the kernels for Hopper do not take it.
std::optional<Lowered> lower(const Problem& problem);

// As many as leave each block two steps, and about a multiprocessor of its own.
int most_split_k(const Lowered& p, int m, int n, const Hardware& hardware);

}  // namespace graven::dnn::cuda
