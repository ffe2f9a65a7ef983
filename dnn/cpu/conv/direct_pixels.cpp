#include "dnn/cpu/conv/direct_pixels.h"

#include <algorithm>

#include "dnn/cpu/processor.h"
#include "schema/convolution.h"

namespace graven::dnn::cpu {

template <class T>
DirectPixels<T>::DirectPixels(const Problem& problem, WorkspaceLayout& workspace)
    : g_(convolution_geometry(problem)),
      epilogue_(problem, problem.param.as<schema::ConvolutionParam>().activation),
      constant_filter_(problem.constants[1]),
      panels_(workspace.add<T>(gemm_.packed_size(), threads_of(problem))),
      sums_(workspace.add<T>(g_.out_channels * kPixels, threads_of(problem))) {}

template <class T>
void DirectPixels<T>::compute_where(const Call& call, FunctionRef<bool(int64_t)> is_wanted) const {
  pool_of(call.stream).for_ranges(g_.batch * g_.out_pixels(), g_.out_channels, [&](Range range, int thread) {
    const FlushDenormals flush;
    for (int64_t pixel = range.begin; pixel < range.end;) {
      int64_t pixels[kPixels];
      size_t count = 0;
      for (; pixel < range.end && count < kPixels; ++pixel) {
        if (is_wanted(pixel)) pixels[count++] = pixel;
      }
      if (count > 0) compute(call, thread, {pixels, count});
    }
  });
}

template <class T>
void DirectPixels<T>::compute(const Call& call, int thread, std::span<const int64_t> pixels) const {
  const T* w = constant_filter_ ? reinterpret_cast<const T*>(constant_filter_.data()) : call.in<T>(1);
  T* panels = panels_.in(call, thread);
  T* sums = sums_.in(call, thread);
  for (int64_t group = 0; group < g_.groups; ++group) {
    const int64_t first_output = group * g_.group_outputs();
    im2col(call.in<T>(0) + group * g_.group_inputs(), pixels, panels);
    gemm_.multiply({.m = g_.group_outputs(),
                    .n = std::ssize(pixels),
                    .a = w + first_output * k_,
                    .a_stride = k_,
                    .k = k_,
                    .b = panels,
                    .panel_stride = gemm_.panel_size(),
                    .out = sums + first_output * kPixels,
                    .out_stride = kPixels});
  }
  for (size_t i = 0; i < pixels.size(); ++i) finish(call, pixels[i], sums + i);
}

// `x` points at the first channel of a group.
template <class T>
void DirectPixels<T>::im2col(const T* x, std::span<const int64_t> pixels, T* panels) const {
  const int64_t width = gemm_.panel_width();
  const int64_t channels = g_.group_inputs();
  std::fill_n(panels, gemm_.packed_size(), T{});
  for (int64_t i = 0; i < std::ssize(pixels); ++i) {
    const Pixel pixel = g_.out_pixel(pixels[i]);
    T* column = panels + gemm_.panel_offset(i / width) + i % width;
    g_.for_each_tap(pixel, [&](int64_t tap, int64_t source) {
      const T* values = x + (pixel.n * g_.in_pixels() + source) * g_.in_channels;
      for (int64_t c = 0; c < channels; ++c) column[(tap * channels + c) * width] = values[c];
    });
  }
}

template <class T>
void DirectPixels<T>::finish(const Call& call, int64_t pixel, const T* sums) const {
  const int64_t first = pixel * g_.out_channels;
  const T* bias = epilogue_.bias<T>(call);
  const T* addend = epilogue_.addend<T>(call);
  const simd::BasicActivation<T>& activation = epilogue_.activation<T>();
  T* out = call.out<T>() + first;
  for (int64_t c = 0; c < g_.out_channels; ++c) {
    T sum = sums[c * kPixels];
    if (bias != nullptr) sum += bias[c];
    if (addend != nullptr) sum += addend[first + c];
    out[c] = std::min(std::max(sum, activation.low), activation.high);
  }
  activation.finish(out, g_.out_channels);
}

template class DirectPixels<float>;
template class DirectPixels<double>;

}  // namespace graven::dnn::cpu
