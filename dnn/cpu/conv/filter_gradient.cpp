// ConvolutionBackwardFilter in NHWC. Each task owns some weights and sums over all pixels of dy, a chunk at a
// time, so the result does not depend on the threads.
#include <algorithm>

#include "dnn/cpu/conv/family.h"
#include "dnn/cpu/gemm/gemm.h"
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/simd/row_sums.h"
#include "dnn/cpu/simd/transpose.h"
#include "dnn/cpu/support.h"

namespace graven::dnn::cpu {
namespace {

constexpr int64_t kChunk = 240;

Range chunk_of(const WindowGeometry& g, int64_t chunk) {
  return {chunk * kChunk, std::min((chunk + 1) * kChunk, g.batch * g.out_pixels())};
}

// Calls visit(place in the range, the channels of x that the tap reads there, or null).
template <class T, class Visit>
void for_each_source(const WindowGeometry& g, const T* x, Range pixels, int64_t tap, Visit visit) {
  for (int64_t index = pixels.begin; index < pixels.end;) {
    const Pixel pixel = g.out_pixel(index);
    const int64_t z = g.depth.source(pixel.z, tap / g.width.taps / g.height.taps);
    const int64_t y = g.height.source(pixel.y, tap / g.width.taps % g.height.taps);
    const bool has_line = g.depth.inside(z) && g.height.inside(y);
    const int64_t line = ((pixel.n * g.depth.in + z) * g.height.in + y) * g.width.in;
    const int64_t end = std::min(pixels.end, index + g.width.out - pixel.x);
    for (int64_t at = g.width.source(pixel.x, tap % g.width.taps); index < end; ++index, at += g.width.stride)
      visit(index - pixels.begin, has_line && g.width.inside(at) ? x + (line + at) * g.in_channels : nullptr);
  }
}

// Packs these columns of a group's patches, (pixels, taps * channels), as the right operand of a GEMM.
template <class T>
void pack_patches(const WindowGeometry& g, const T* x, Range pixels, Range columns, int64_t width,
                  T* panels) {
  const int64_t channels = g.group_inputs();
  if (columns.size() % width != 0)
    std::fill_n(panels + columns.size() / width * width * kChunk, width * kChunk, T{});
  for (int64_t column = columns.begin; column < columns.end;) {
    const int64_t place = column - columns.begin;
    const int64_t channel = column % channels;
    const int64_t run = std::min({columns.end - column, channels - channel, width - place % width});
    T* out = panels + place / width * width * kChunk + place % width;
    for_each_source(g, x, pixels, column / channels, [&](int64_t row, const T* source) {
      source != nullptr ? std::copy_n(source + channel, run, out + row * width)
                        : std::fill_n(out + row * width, run, T{});
    });
    column += run;
  }
}

// dw is the transpose of dy times the patches of x.
template <class T>
KernelPtr multiply_patches(const Problem& problem) {
  if (!is_plain_convolution(problem, dtype_of<T>())) return nullptr;
  const WindowGeometry g = convolution_geometry(problem);
  const int64_t columns = g.taps() * g.group_inputs();
  const int64_t chunks = ceil_div(g.batch * g.out_pixels(), kChunk);
  const BasicGemm<T> gemm({g.group_outputs(), columns, kChunk}, 1);
  const int64_t width = gemm.panel_width();
  const int threads = threads_of(problem);
  const int64_t blocks = std::min(gemm.panel_count(), round_up(ceil_div(columns, 192), threads));
  WorkspaceLayout workspace;
  const auto transposed = workspace.add<T>(chunks * kChunk * g.out_channels);
  const auto patches = workspace.add<T>(ceil_div(gemm.panel_count(), blocks) * width * kChunk, threads);

  const auto run = [=, transpose = simd::transpose_function<T>()](const Call& call) {
    pool_of(call.stream).for_each(chunks, [&](int64_t chunk, int) {
      const int64_t start = chunk * kChunk * g.out_channels;
      transpose(call.in<T>(1) + start, g.out_channels, transposed.in(call) + start, kChunk,
                chunk_of(g, chunk).size(), g.out_channels);
    });
    pool_of(call.stream).for_each(g.groups * blocks, [&](int64_t task, int thread) {
      const int64_t group = task / blocks;
      const Range own = part_of(columns, blocks, task % blocks, width);
      T* out = call.out<T>() + group * g.group_outputs() * columns + own.begin;
      for (int64_t chunk = 0; chunk < chunks; ++chunk) {
        const Range pixels = chunk_of(g, chunk);
        pack_patches(g, call.in<T>(0) + group * g.group_inputs(), pixels, own, width,
                     patches.in(call, thread));
        gemm.multiply(
            {.m = g.group_outputs(),
             .n = own.size(),
             .a = transposed.in(call) + (chunk * g.out_channels + group * g.group_outputs()) * kChunk,
             .a_stride = kChunk,
             .k = pixels.size(),
             .b = patches.in(call, thread),
             .panel_stride = width * kChunk,
             .out = out,
             .out_stride = columns,
             .addend = chunk > 0 ? out : nullptr});
      }
    });
  };
  return make_kernel(run, workspace.bytes());
}

KernelPtr by_gemm(const Problem& problem) {
  return problem.outputs[0].dtype == DType::Float64 ? multiply_patches<double>(problem)
                                                    : multiply_patches<float>(problem);
}

// A task is one tap of every channel.
KernelPtr depthwise(const Problem& problem) {
  const WindowGeometry g = convolution_geometry(problem);
  if (!is_plain_convolution(problem) || g.group_inputs() != 1 || g.group_outputs() != 1) return nullptr;
  WorkspaceLayout workspace;
  const auto partial = workspace.add<float>(g.groups, threads_of(problem));

  const auto run = [=, sums = simd::row_sums()](const Call& call) {
    std::fill_n(call.out<float>(), g.groups * g.taps(), 0.0F);
    pool_of(call.stream).for_each(g.taps(), [&](int64_t tap, int thread) {
      const float* sources[kChunk];
      const float* factors[kChunk];
      for (int64_t chunk = 0; chunk * kChunk < g.batch * g.out_pixels(); ++chunk) {
        int64_t terms = 0;
        for_each_source(g, call.in<float>(0), chunk_of(g, chunk), tap,
                        [&](int64_t place, const float* source) {
                          sources[terms] = source;
                          if (source != nullptr)
                            factors[terms++] = call.in<float>(1) + (chunk * kChunk + place) * g.groups;
                        });
        sums.products(sources, factors, terms, partial.in(call, thread), g.groups);
        for (int64_t c = 0; c < g.groups; ++c)
          call.out<float>()[c * g.taps() + tap] += partial.in(call, thread)[c];
      }
    });
  };
  return make_kernel(run, workspace.bytes());
}

}  // namespace

Algorithms filter_gradient_algorithms() {
  return {{"ConvolutionBackwardFilter", "depthwise", depthwise},
          {"ConvolutionBackwardFilter", "gemm", by_gemm}};
}

}  // namespace graven::dnn::cpu
