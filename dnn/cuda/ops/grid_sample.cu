#include "dnn/cuda/launch.cuh"
#include "dnn/cuda/ops/parallel.h"
#include "dnn/cuda/ops/portable.cuh"

namespace graven::dnn::cuda {
namespace {

constexpr int kChannels = 8;

// A thread takes one pixel in several channels, which share the work of placing it.
template <class T>
void interpolate(const Queue& queue, const portable::GridSample& g, int64_t pixels, const Io<float>& io) {
  const int parts = blocks_for(g.channels, kChannels), out_pixels = g.out_pixels;
  const int in_pixels = g.extents[0] * g.extents[1];
  for_each(queue, pixels * parts, [=] __device__(int64_t index) {
    const int part = static_cast<int>(index) / out_pixels, pixel = static_cast<int>(index) % out_pixels;
    const int n = part / parts, channel = part % parts * kChannels;
    const int first = n * g.channels + channel,
              channels = min(kChannels, static_cast<int>(g.channels) - channel);
    const auto along = [&](int axis) {
      return g.along(io, int64_t{n} * out_pixels + pixel, axis, schema::Interpolation::Linear);
    };
    Vector<float, kChannels> sums{};
    portable::PlaneSample<float>{along(1), along(0), g.extents[0]}.for_each_corner([&](int at, float weight) {
      sums += generate<kChannels>([&](int c) {
        return weight * load<T>(io.inputs[0].data, (first + min(c, channels - 1)) * in_pixels + at);
      });
    });
    GRAVEN_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      if (c < channels) store<T>(io.outputs[0].data, (first + c) * out_pixels + pixel, sums[c]);
    }
  });
}

}  // namespace

void sample_bilinearly(const Queue& queue, const portable::GridSample& sample, int64_t pixels,
                       const portable::Operands& operands) {
  visit_short_float(operands.inputs[0].dtype,
                    [&]<class T>(T) { interpolate<T>(queue, sample, pixels, {operands}); });
}

}  // namespace graven::dnn::cuda
