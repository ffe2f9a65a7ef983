// The operators on 8-bit tensors that have no weights.
#include <algorithm>
#include <array>

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/quantized/family.h"
#include "dnn/cpu/quantized/requantizer.h"
#include "dnn/geometry.h"
#include "schema/quantization.h"

namespace graven::dnn::cpu {
namespace {

// Calls finish(block, offset) for blocks of x minus its zero point.
template <class Finish>
void for_each_block(const Call& call, int64_t count, const math::Grid& grid, DType dtype,
                    const simd::QuantizeKernels& kernels, Finish finish) {
  constexpr int64_t kColumns = 64;
  constexpr int64_t kRows = 32;
  pool_of(call.stream).for_ranges(count, 1, [&](Range range, int) {
    alignas(64) int32_t sums[kRows * kColumns];
    for (int64_t at = range.begin; at < range.end;) {
      const int64_t columns = std::min(kColumns, range.end - at);
      const int64_t rows = std::min(kRows, (range.end - at) / columns);
      const uint8_t* x = call.in<uint8_t>(0) + at;
      kernels.sum_of_pixels({&x, 1, rows * columns, simd::flip_for(dtype)}, -simd::unsigned_zero_point(grid),
                            sums);
      finish({.sums = sums,
              .sum_stride = columns,
              .rows = rows,
              .columns = columns,
              .scale = grid.scale,
              .stride = columns},
             at);
      at += rows * columns;
    }
  });
}

// Without an addend, each of the 256 bytes has one result.
KernelPtr look_up_bytes(const Problem& problem) {
  const Requantizer last(problem);
  constexpr int kBytes = simd::kByteValues;
  int32_t sums[kBytes];
  for (int byte = 0; byte < kBytes; ++byte) sums[byte] = (byte ^ last.x_flip()) - last.x_zero();
  std::array<uint8_t, kBytes> table{};
  last.kernels.requantize(last.steps, last.activation,
                          {.sums = sums,
                           .sum_stride = kBytes,
                           .rows = 1,
                           .columns = kBytes,
                           .scale = last.steps.x.scale,
                           .y = table.data()});
  return make_kernel(
      [table, look_up = last.kernels.look_up, count = problem.outputs[0].count()](const Call& call) {
        pool_of(call.stream).for_ranges(count, 1, [&](Range range, int) {
          look_up(table.data(), call.in<uint8_t>(0) + range.begin, range.size(),
                  call.out<uint8_t>() + range.begin);
        });
      });
}

KernelPtr add(const Problem& problem) {
  if (problem.inputs.size() == 1 && is_byte(problem.outputs[0].dtype)) return look_up_bytes(problem);
  return make_kernel([count = problem.outputs[0].count(), last = Requantizer(problem)](const Call& call) {
    const math::Requantization& steps = last.steps;
    if (is_byte(steps.z_dtype) && is_byte(steps.y_dtype) && !steps.is_rounded &&
        last.activation.function == nullptr) {
      return pool_of(call.stream).for_ranges(count, 1, [&](Range range, int) {
        last.kernels.add_bytes(steps, last.activation, call.in<uint8_t>(0) + range.begin,
                               call.in<uint8_t>(1) + range.begin, range.size(),
                               call.out<uint8_t>() + range.begin);
      });
    }
    for_each_block(call, count, steps.x, steps.x_dtype, last.kernels,
                   [&](const simd::SumBlock& block, int64_t at) { last.finish(call, block, at); });
  });
}

// Calls combine(call, pixels of the window, index of the output pixel, room for its sums) for each output
// pixel.
template <class Combine>
KernelPtr over_windows(const Problem& problem, const WindowGeometry& g, Combine combine) {
  if (!g.channels_last || !every_window_meets_image(g)) return nullptr;
  WorkspaceLayout workspace;
  const auto table = workspace.add<const uint8_t*>(std::min(g.taps(), g.in_pixels()), threads_of(problem));
  const auto sums = workspace.add<int32_t>(g.in_channels + simd::kMostLanes, threads_of(problem));
  const auto run = [=, flip = simd::flip_for(problem.inputs[0].dtype)](const Call& call) {
    pool_of(call.stream)
        .for_ranges(g.batch * g.out_pixels(), g.taps() * (g.in_channels / 16 + 4),
                    [&](Range range, int thread) {
                      const uint8_t** pixels = table.in(call, thread);
                      for (int64_t index = range.begin; index < range.end; ++index) {
                        const Pixel pixel = g.out_pixel(index);
                        const uint8_t* image = call.in<uint8_t>(0) + pixel.n * g.in_pixels() * g.in_channels;
                        int64_t count = 0;
                        g.for_each_tap(pixel, [&](int64_t, int64_t source) {
                          pixels[count++] = image + source * g.in_channels;
                        });
                        combine(call, {pixels, count, g.in_channels, flip}, index, sums.in(call, thread));
                      }
                    });
  };
  return make_kernel(run, workspace.bytes());
}

KernelPtr average_pooling(const Problem& problem) {
  const WindowGeometry g = quantized_pooling_geometry(problem);
  const bool counts_padding =
      problem.param.as<schema::QuantizedParam>().pooling->mode == schema::PoolingMode::Average;
  return over_windows(problem, g,
                      [=, last = Requantizer(problem)](const Call& call, const simd::BytePixels& x,
                                                       int64_t index, int32_t* sums) {
                        last.kernels.sum_of_pixels(x, static_cast<int32_t>(-x.count * last.x_zero()), sums);
                        const auto divisor =
                            static_cast<float>(counts_padding ? g.padded_taps(g.out_pixel(index)) : x.count);
                        last.finish(call,
                                    {.sums = sums,
                                     .sum_stride = x.channels,
                                     .rows = 1,
                                     .columns = x.channels,
                                     .scale = last.steps.x.scale / divisor},
                                    index * x.channels);
                      });
}

}  // namespace

Algorithms quantized_weightless_algorithms() {
  return {{"QuantizedAdd", "vector", add}, {"QuantizedPooling", "vector", average_pooling}};
}

}  // namespace graven::dnn::cpu
