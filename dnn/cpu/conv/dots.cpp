// For results of few channels. Each element is the dot product of a window with a filter, both read where
// they lie, so vectors run along the channels of the input.
#include "dnn/cpu/conv/convolution_kernel.h"
#include "dnn/cpu/conv/window_runs.h"
#include "dnn/cpu/gemm/unpacked_simd.h"
#include "dnn/cpu/loops/box.h"
#include "dnn/cpu/processor.h"

namespace graven::dnn::cpu {
namespace {

// The results of a block stay in the first-level cache.
constexpr int64_t kBlockElements = 2048;

class DotConvolution final : public Kernel {
 public:
  static bool supports(const Problem& problem) {
    return ConvolutionKernel::supports(problem) && convolution_geometry(problem).groups == 1;
  }

  explicit DotConvolution(const Problem& problem)
      : g_(convolution_geometry(problem)),
        epilogue_(problem, problem.param.as<schema::ConvolutionParam>().activation),
        runs_(workspace_.add<simd::RunStart>(g_.taps(), threads_of(problem))),
        planes_(workspace_.add<float>(block_pixels_ * g_.out_channels, threads_of(problem))),
        biases_(workspace_.add<float>(block_pixels_ * g_.out_channels, threads_of(problem))) {}

  int64_t workspace_bytes() const override { return workspace_.bytes(); }

  void run(const Call& call) override {
    const int64_t cost = g_.out_channels * (2 + g_.taps() * g_.in_channels / 16);
    pool_of(call.stream).for_ranges(g_.batch * g_.out_pixels(), cost, [&](Range pixels, int thread) {
      const FlushDenormals flush;
      float* biases = nullptr;
      if (const float* bias = epilogue_.bias(call)) {
        biases = biases_.in(call, thread);
        to_pixels({bias, {1, 0}}, std::min(block_pixels_, pixels.size()), biases);
      }
      for (int64_t first = pixels.begin; first < pixels.end; first += block_pixels_)
        run_block(call, thread, {first, std::min(first + block_pixels_, pixels.end)}, biases);
    });
  }

 private:
  // The strides of `from` are those of a channel and of a pixel.
  void to_pixels(const Strided<const float>& from, int64_t count, float* to) const {
    copy_box({g_.out_channels, count, 1, 1}, sizeof(float),
             {reinterpret_cast<const std::byte*>(from.data), from.strides},
             {reinterpret_cast<std::byte*>(to), {1, g_.out_channels}});
  }

  // `biases` has those of a whole block, or is null.
  void run_block(const Call& call, int thread, Range pixels, const float* biases) const {
    simd::RunStart* const runs = runs_.in(call, thread);
    float* const planes = planes_.in(call, thread);
    for_each_span(g_, pixels, [&](const PixelSpan& span, int64_t place) {
      const int64_t run_taps = g_.width.dilation == 1 ? span.columns.size() : 1;
      size_t count = 0;
      span.for_each_run(g_, run_taps, [&](int64_t tap, int64_t source) {
        runs[count++] = {tap * g_.in_channels, source * g_.in_channels};
      });
      kernels_.dot_rows({.m = g_.out_channels,
                         .n = span.count,
                         .k = run_taps * g_.in_channels,
                         .a = call.in<float>(1),
                         .a_stride = g_.taps() * g_.in_channels,
                         .b = call.in<float>(0),
                         .b_stride = g_.width.stride * g_.in_channels,
                         .out = planes + place,
                         .out_stride = pixels.size(),
                         .runs = {runs, count}});
    });
    const int64_t start = pixels.begin * g_.out_channels;
    const float* addend = epilogue_.addend(call);
    to_pixels({planes, {pixels.size(), 1}}, pixels.size(), call.out<float>() + start);
    kernels_.finish(call.out<float>() + start, pixels.size() * g_.out_channels, biases,
                    addend != nullptr ? addend + start : nullptr, epilogue_.activation());
  }

  const simd::UnpackedKernels<float>& kernels_ = simd::unpacked_kernels();
  const WindowGeometry g_;
  const Epilogue epilogue_;
  const int64_t block_pixels_ = ceil_div(kBlockElements, g_.out_channels);
  WorkspaceLayout workspace_;
  WorkspaceLayout::Part<simd::RunStart> runs_;
  WorkspaceLayout::Part<float> planes_, biases_;
};

}  // namespace

Algorithms dot_convolution_algorithms() {
  return convolution_rows("dots", create_if_supported<DotConvolution>);
}

}  // namespace graven::dnn::cpu
