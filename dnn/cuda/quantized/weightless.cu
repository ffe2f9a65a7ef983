#include "dnn/cuda/common/divisor.cuh"
#include "dnn/cuda/launch.cuh"
#include "dnn/cuda/quantized/requantize.cuh"
#include "dnn/cuda/quantized/weightless.h"

namespace graven::dnn::cuda {
namespace {

__device__ int integer_of(uint8_t byte, bool is_signed) {
  return is_signed ? static_cast<int8_t>(byte) : byte;
}

}  // namespace

void run(const Queue& queue, const QuantizeConversion& p) {
  constexpr int N = kLanes<float>;
  for_each(queue, p.count / N, [p] __device__(int64_t index) {
    const auto grid = math::Grid::of(*p.scale, integer_of(*p.zero_point, p.is_signed), p.is_signed);
    if (p.is_inverse) {
      const auto x = load_stored<uint8_t, N>(p.x, index * N);
      return store<float>(p.y, index * N,
                          generate<N>([&](int i) { return grid.value_of(integer_of(x[i], p.is_signed)); }));
    }
    const auto x = load<float, N>(p.x, index * N);
    store<uint8_t>(p.y, index * N, generate<N>([&](int i) {
                     return int64_t{static_cast<int>(grid.nearest(x[i] / grid.scale)) + grid.zero_point};
                   }));
  });
}

bool can_add_vectors(const math::Requantization& steps) {
  return ByteSteps::suffice(steps);
}

void run(const Queue& queue, const QuantizedAddition& p) {
  for_each(queue, p.count / kVectorBytes, [p, last = ByteSteps(p.steps)] __device__(int64_t index) {
    const auto x = load_stored<uint8_t, kVectorBytes>(p.x, index * kVectorBytes);
    const auto values = generate<kVectorBytes>(
        [&](int i) { return p.steps.x.value_of(integer_of(x[i], p.steps.x_dtype == DType::Int8)); });
    const ByteVector quantized =
        last.finish(values, last.has_z() ? load_stored<uint32_t, 4>(p.z, index * 4) : ByteVector{});
    static_cast<uint4*>(p.y)[index] = reinterpret_cast<const uint4&>(quantized);
  });
}

void run(const Queue& queue, const QuantizedMaxPooling& p) {
  const WindowGeometry& all = p.geometry;
  const Divisor chunks(all.in_channels / kVectorBytes), across(all.width.out), down(all.height.out);
  for_each(queue, all.batch * all.out_pixels() * chunks.value, [=] __device__(int64_t index) {
    const WindowGeometry& g = p.geometry;
    const int height = g.height.in, width = g.width.in, taps_down = g.height.taps, taps_across = g.width.taps;
    const uint32_t flip = p.is_signed ? 0x80808080 : 0;
    int n = static_cast<int>(index);
    const int chunk = chunks.take(n), left = g.width.source(across.take(n), 0),
              top = g.height.source(down.take(n), 0);
    // The hardware compares 16-bit halves, and the high byte of each decides first.
    ByteVector even{}, odd{};
    for (int a = 0, row = top; a < taps_down; ++a, row += static_cast<int>(g.height.dilation)) {
      for (int b = 0, column = left; b < taps_across; ++b, column += static_cast<int>(g.width.dilation)) {
        if (static_cast<unsigned>(row) >= height || static_cast<unsigned>(column) >= width) continue;
        const auto x =
            load_stored<uint32_t, 4>(p.x, (((n * height + row) * width + column) * chunks.value + chunk) * 4);
        even = generate<4>([&](int i) { return __vmaxu2(even[i], (x[i] ^ flip) & 0x00ff00ff); });
        odd = generate<4>([&](int i) { return __vmaxu2(odd[i], x[i] ^ flip); });
      }
    }
    const auto largest = generate<4>([&](int i) { return (even[i] | (odd[i] & 0xff00ff00)) ^ flip; });
    static_cast<uint4*>(p.y)[index] = reinterpret_cast<const uint4&>(largest);
  });
}

}  // namespace graven::dnn::cuda
