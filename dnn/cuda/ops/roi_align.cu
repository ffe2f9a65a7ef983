#include "dnn/cuda/launch.cuh"
#include "dnn/cuda/ops/parallel.h"
#include "dnn/cuda/ops/portable.cuh"

namespace graven::dnn::cuda {
namespace {

constexpr int kChannels = 16;

// A thread takes one bin in several channels, which share the work of placing each sample.
template <class T>
void average(const Queue& queue, const portable::ROIAlign& align, const Io<float>& io) {
  const int bins = align.r.height.out * align.r.width.out, parts = blocks_for(align.r.channels, kChannels);
  for_each(queue, align.r.boxes * parts * bins, [=] __device__(int64_t index) {
    const portable::Regions& r = align.r;
    const int part = static_cast<int>(index) / bins, channel = part % parts * kChannels;
    const int channels = min(kChannels, static_cast<int>(r.channels) - channel),
              pixels = r.height.in * r.width.in;
    r.with_bin(io, (part / parts * r.channels + channel) * bins + (index - part * bins),
               [&](const portable::Regions::Bin& bin) {
                 const auto rows = align.span(io, bin, 1), columns = align.span(io, bin, 0);
                 if (!io.check(max(rows.samples, columns.samples), align.kMostSamples + 1)) return;
                 const T* const x = static_cast<const T*>(io.inputs[0].data) + bin.plane;
                 Vector<float, kChannels> sums{};
                 for (int i = 0; i < rows.samples; ++i) {
                   const auto row = align.sample(r.height.in, rows, i);
                   for (int j = 0; j < columns.samples; ++j) {
                     const portable::PlaneSample<float> point{row, align.sample(r.width.in, columns, j),
                                                              r.width.in};
                     point.for_each_corner([&](int at, float weight) {
                       sums += generate<kChannels>(
                           [&](int c) { return weight * load<T>(x, min(c, channels - 1) * pixels + at); });
                     });
                   }
                 }
                 const auto count = static_cast<float>(max(rows.samples * columns.samples, int64_t{1}));
                 GRAVEN_UNROLL
                 for (int c = 0; c < kChannels; ++c) {
                   if (c < channels) store<T>(io.outputs[0].data, bin.at + c * bins, sums[c] / count);
                 }
               });
  });
}

}  // namespace

void average_regions(const Queue& queue, const portable::ROIAlign& align,
                     const portable::Operands& operands) {
  visit_short_float(operands.inputs[0].dtype,
                    [&]<class T>(T) { average<T>(queue, align, {operands, {queue.fault}}); });
}

}  // namespace graven::dnn::cuda
