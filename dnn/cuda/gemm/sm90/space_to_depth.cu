#include "dnn/cuda/common/divisor.cuh"
#include "dnn/cuda/common/values.cuh"
#include "dnn/cuda/gemm/sm90/kernels.h"
#include "dnn/cuda/launch.cuh"

namespace graven::dnn::cuda {
namespace {

template <class From, class To>
void repack(const Queue& queue, const SpaceToDepth& p) {
  constexpr int kCount = kLanes<To>;
  const WindowGeometry& g = p.from;
  const Divisor chunks(p.channels / kCount), width(p.width), height(p.height);
  const Divisor channels(g.in_channels), block_width(g.width.stride);
  const int in_height = g.height.in, in_width = g.width.in, block_height = g.height.stride;
  const int pad_top = g.height.pad_begin, pad_left = g.width.pad_begin, sample_stride = g.in_strides().sample;
  const int pixel_stride = p.is_planar_float32 ? 1 : g.in_channels,
            channel_stride = p.is_planar_float32 ? g.in_pixels() : 1;
  const void* x = p.x;
  void* y = p.y;
  const Wide<From> padding = p.byte_padding.value_or(0);
  for_each(queue, g.batch * p.height * p.width * chunks.value, [=] __device__(int64_t index) {
    int n = static_cast<int>(index);
    int down = chunks.take(n) * kCount;
    int channel = channels.take(down), right = block_width.take(down);
    const int left = width.take(n) * block_width.value - pad_left,
              top = height.take(n) * block_height - pad_top;
    store<To>(y, index * kCount, generate<kCount>([&](int) {
                const int row = top + down, column = left + right;
                const bool present = down < block_height && static_cast<unsigned>(row) < in_height &&
                                     static_cast<unsigned>(column) < in_width;
                const int offset =
                    n * sample_stride + (row * in_width + column) * pixel_stride + channel * channel_stride;
                if (++channel == channels.value) channel = 0, ++right;
                if (right == block_width.value) right = 0, ++down;
                return present ? load<From>(x, offset) : padding;
              }));
  });
}

}  // namespace

void run(const Queue& queue, const SpaceToDepth& p) {
  if (p.byte_padding) return repack<uint8_t, uint8_t>(queue, p);
  visit_narrow_float(p.dtype,
                     [&]<class T>(T) { (p.is_planar_float32 ? repack<float, T> : repack<T, T>)(queue, p); });
}

}  // namespace graven::dnn::cuda
