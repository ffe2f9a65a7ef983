#pragma once

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/ops/blend_simd.h"
#include "dnn/cpu/simd/transpose.h"

namespace graven::dnn::cpu {

// Blends points of input 0, an NCHW image, into planes of the output. Where it reads enough of the image to
// repay that, it first makes a copy in NHWC, so that vectors can run along the channels. T is float or
// double.
template <class T>
class ImageSampler {
 public:
  static constexpr int64_t kMostPoints = 64;

  // `taps` is about how many it will be given for each sample.
  ImageSampler(const Problem& problem, int64_t taps, WorkspaceLayout& workspace, bool takes_maximum = false);

  // What the offsets of taps count pixels in.
  int64_t pixel_stride() const { return interleaves_ ? channels_ : 1; }

  // Once in each run, before `blend`.
  void read_image(const Call& call) const;
  // Channel c of the points goes to out + c * plane_stride.
  void blend(const Call& call, int thread, int64_t sample, std::span<const simd::Point<T>> points, T* out,
             int64_t plane_stride) const;

 private:
  int64_t batch_, channels_, pixels_;
  bool interleaves_, takes_maximum_;
  WorkspaceLayout::Part<T> image_, tile_;
  simd::BlendFunction<T> blend_ = simd::blend_function<T>();
  simd::TransposeFunction<T> transpose_ = simd::transpose_function<T>();
};

}  // namespace graven::dnn::cpu
