#include "dnn/cuda/kernels/divisor.cuh"
#include "dnn/cuda/kernels/implicit_gemm.h"
#include "dnn/cuda/kernels/launch.cuh"
#include "dnn/cuda/kernels/values.cuh"

namespace graven::dnn::cuda {

void run(const Queue& queue, const SpaceToDepth& p) {
  constexpr int kChunk = kLanes<__half>;
  const WindowGeometry& g = p.from;
  // One row of a block lies in one piece in x.
  const Divisor chunks(p.channels / kChunk), width(p.width), height(p.height),
      piece(g.width.stride * g.in_channels);
  const int in_height = g.height.in, row_length = g.width.in * g.in_channels, block_height = g.height.stride;
  const int pad_top = g.height.pad_begin, pad_left = g.width.pad_begin * g.in_channels;
  const auto* x = static_cast<const uint16_t*>(p.x);
  auto* y = static_cast<Vector<uint16_t, kChunk>*>(p.y);
  for_each(queue, g.batch * p.height * p.width * chunks.value, [=] __device__(int64_t index) {
    int n = static_cast<int>(index);
    int down = chunks.take(n) * kChunk;
    int along = piece.take(down);
    const int left = width.take(n) * piece.value - pad_left, top = height.take(n) * block_height - pad_top;
    y[index] = generate<kChunk>([&](int) {
      const int row = top + down, column = left + along;
      const bool present = down < block_height && static_cast<unsigned>(row) < in_height &&
                           static_cast<unsigned>(column) < row_length;
      if (++along == piece.value) along = 0, ++down;
      return present ? x[(n * in_height + row) * row_length + column] : uint16_t{0};
    });
  });
}

}  // namespace graven::dnn::cuda
