#include "dnn/cpu/conv/stem.h"

#include "dnn/cpu/processor.h"

namespace graven::dnn::cpu {

bool Stem::supports(const Problem& problem) {
  if (!ConvolutionKernel::supports(problem) || problem.inputs[0].rank() != 4) return false;
  const WindowGeometry g = convolution_geometry(problem);
  // Wider windows gain from Winograd's method.
  return g.groups == 1 && g.in_channels <= 4 && g.height.taps <= 4 && g.width.taps <= 4 &&
         g.width.dilation == 1 && g.width.out >= simd::kLeastStemRows &&
         simd::stem_function(g.width.stride) != nullptr;
}

Stem::Stem(const Problem& convolution) : DenseConvolution(convolution) {
  pack_filter_for(convolution, gemm_);
  for (int64_t y = 0; y < g.height.taps; ++y) {
    for (int64_t x = 0; x < g.width.taps; ++x) {
      for (int64_t c = 0; c < g.in_channels; ++c) offsets_.push_back((y * g.in_channels + c) * row_size_ + x);
    }
  }
  rows_ = workspace.add<float>(g.height.taps * g.in_channels * row_size_, threads);
}

void Stem::run(const Call& call) {
  const int64_t line_floats = g.width.out * g.out_channels;
  pool_of(call.stream).for_ranges(g.batch * g.height.out, line_floats, [&](Range lines, int thread) {
    const FlushDenormals flush;
    for (int64_t line = lines.begin; line < lines.end; ++line)
      compute_line(call, thread, line, call.out<float>() + line * line_floats);
  });
}

void Stem::compute_line(const Call& call, int thread, int64_t line, float* out) const {
  float* rows = rows_.in(call, thread);
  copy_window_rows(call.in<float>(0) + line / g.height.out * g.in_pixels() * g.in_channels,
                   line % g.height.out, rows);
  const float* addend = epilogue.addend(call);
  function_({.m = g.width.out,
             .n = g.out_channels,
             .a = rows,
             .k = std::ssize(offsets_),
             .b = packed_filter(call),
             .panel_stride = gemm_.panel_size(),
             .panel_width = gemm_.panel_width(),
             .out = out,
             .out_stride = g.out_channels,
             .bias = epilogue.bias(call),
             .addend = addend != nullptr ? addend + line * g.width.out * g.out_channels : nullptr,
             .activation = epilogue.activation()},
            offsets_.data());
}

// With their padding.
void Stem::copy_window_rows(const float* planes, int64_t y, float* rows) const {
  const int64_t left = std::min(g.width.pad_begin, row_size_);
  for (int64_t tap = 0; tap < g.height.taps; ++tap) {
    const int64_t source = g.height.source(y, tap);
    const int64_t count = g.height.inside(source) ? std::min(g.width.in, row_size_ - left) : 0;
    for (int64_t c = 0; c < g.in_channels; ++c, rows += row_size_) {
      std::fill_n(rows, left, 0.0F);
      const float* row =
          planes + (c * g.height.in + std::clamp<int64_t>(source, 0, g.height.in)) * g.width.in;
      std::copy_n(row, count, rows + left);
      // The image comes from the caller, so no cache holds the rows of the next line.
      for (int64_t i = 0; i < count && tap + g.height.stride >= g.height.taps; i += 16)
        __builtin_prefetch(row + g.height.stride * g.width.in + i, 0, 2);
      std::fill(rows + left + count, rows + row_size_, 0.0F);
    }
  }
}

}  // namespace graven::dnn::cpu
