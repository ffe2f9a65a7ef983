#include "schema/convolution.h"

#include "dnn/reference/epilogue.h"

namespace graven::dnn::reference {
namespace {

KernelPtr convolution(const Problem& problem) {
  const auto& param = problem.param.as<schema::ConvolutionParam>();
  const bool flipped = param.mode == schema::ConvolutionMode::Convolution;
  const WindowGeometry g = convolution_geometry(problem);
  const Epilogue epilogue(problem, param.activation);
  return loops(problem, [=](const Io& io) {
    const Reader x = io.in(0);
    const Reader w = io.in(1);
    const ImageStrides xs = g.in_strides();
    const ImageStrides ws = g.filter_strides();
    const ImageStrides ys = g.out_strides();
    for (int64_t index = 0; index < g.batch * g.out_pixels(); ++index) {
      const Pixel pixel = g.out_pixel(index);
      for (int64_t o = 0; o < g.out_channels; ++o) {
        const int64_t first_channel = o / g.group_outputs() * g.group_inputs();
        double sum = 0;
        g.for_each_tap(pixel, [&](int64_t tap, int64_t source) {
          if (flipped) tap = g.taps() - 1 - tap;
          for (int64_t c = 0; c < g.group_inputs(); ++c) {
            sum += x[pixel.n * xs.sample + (first_channel + c) * xs.channel + source * xs.pixel] *
                   w[o * ws.sample + c * ws.channel + tap * ws.pixel];
          }
        });
        epilogue.store(io, pixel.n * ys.sample + o * ys.channel + index % g.out_pixels() * ys.pixel, sum);
      }
    }
  });
}

}  // namespace

Algorithms convolution_algorithms() {
  return {row("Convolution", convolution), row("ConvBias", convolution)};
}

}  // namespace graven::dnn::reference
