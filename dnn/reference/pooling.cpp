#include "schema/pooling.h"

#include "dnn/math/elemwise.h"
#include "dnn/math/window_adjoint.h"
#include "dnn/reference/loops.h"

namespace graven::dnn::reference {
namespace {

using schema::PoolingMode;

// `window_of` gives, for an output pixel, a geometry and the pixel whose taps it pools.
KernelPtr pool(const Problem& problem, PoolingMode mode, const WindowGeometry& g,
               WindowGeometry (*window_of)(WindowGeometry g, const Pixel& pixel)) {
  return numeric_loops(problem, [=]<class T>(T, const Io& io) {
    const Reader x = io.in<T>(0);
    const ImageStrides xs = g.in_strides();
    const ImageStrides ys = g.out_strides();
    for (int64_t index = 0; index < g.batch * g.out_pixels(); ++index) {
      const Pixel pixel = g.out_pixel(index);
      const WindowGeometry window = window_of(g, pixel);
      for (int64_t c = 0; c < g.in_channels; ++c) {
        T largest = 0;
        double sum = 0;
        int64_t count = 0;
        window.for_each_tap(pixel, [&](int64_t, int64_t source) {
          const T value = x[pixel.n * xs.sample + c * xs.channel + source * xs.pixel];
          largest = count++ == 0 ? value : math::maximum(largest, value);
          sum += static_cast<double>(value);
        });
        require(count > 0 || mode == PoolingMode::Average, "a window lies wholly in the padding");
        const int64_t position = pixel.n * ys.sample + c * ys.channel + index % g.out_pixels() * ys.pixel;
        if (mode == PoolingMode::Max) {
          io.out<T>().set(position, largest);
          continue;
        }
        const double mean =
            sum / static_cast<double>(mode == PoolingMode::Average ? window.padded_taps(pixel) : count);
        io.out().set(position, std::is_integral_v<T> ? std::round(mean) : mean);
      }
    }
  });
}

KernelPtr pooling(const Problem& problem) {
  const WindowGeometry g = pooling_geometry(problem);
  return pool(problem, problem.param.as<schema::PoolingParam>().mode, g,
              [](WindowGeometry whole, const Pixel&) { return whole; });
}

KernelPtr adaptive_pooling(const Problem& problem) {
  const auto& param = problem.param.as<schema::AdaptivePoolingParam>();
  const Shape& x = problem.inputs[0].shape;
  const WindowGeometry g = window_geometry(Window(schema::PoolingParam{}), param.format, x,
                                           problem.outputs[0].shape, Shape(x.size() - 2, 1));
  return pool(problem, param.mode, g, adaptive_window);
}

}  // namespace

Algorithms pooling_algorithms() {
  return {row("Pooling", pooling), row("AdaptivePooling", adaptive_pooling)};
}

}  // namespace graven::dnn::reference
