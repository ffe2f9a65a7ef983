#include "dnn/cpu/host_device.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/support.h"
#include "dnn/geometry.h"
#include "schema/pooling.h"

namespace graven::dnn::cpu {
namespace {

// Windows overlap, so a task owns some channels of one whole image.
constexpr int64_t kChannels = 32;

void spread_window(const WindowGeometry& g, const Pixel& pixel, const float* x, const float* dy,
                   int64_t channels, float* dx) {
  float largest[kChannels];
  int32_t chosen[kChannels];
  bool is_first = true;
  g.for_each_tap(pixel, [&](int64_t, int64_t source) {
    const float* values = x + source * g.in_channels;
    const auto place = static_cast<int32_t>(source);
    if (std::exchange(is_first, false)) {
      std::copy_n(values, channels, largest);
      std::fill_n(chosen, channels, place);
      return;
    }
    for (int64_t c = 0; c < channels; ++c) {
      // The first of equal maxima wins, and so does the first NaN. Without branches, the loop is vectorised.
      const int32_t wins = -static_cast<int32_t>(!(values[c] <= largest[c]) & !std::isnan(largest[c]));
      chosen[c] = (place & wins) | (chosen[c] & ~wins);
      largest[c] = std::bit_cast<float>((std::bit_cast<int32_t>(values[c]) & wins) |
                                        (std::bit_cast<int32_t>(largest[c]) & ~wins));
    }
  });
  require(!is_first, "a window lies wholly in the padding");
  for (int64_t c = 0; c < channels; ++c) dx[chosen[c] * g.in_channels + c] += dy[c];
}

KernelPtr max_pooling_gradient(const Problem& problem) {
  const auto& param = problem.param.as<schema::PoolingParam>();
  if (!is_plain_float32(problem) || param.format != Format::NHWC || param.mode != schema::PoolingMode::Max)
    return nullptr;
  const WindowGeometry g = window_geometry(Window(param), param.format, problem.inputs[0].shape,
                                           problem.inputs[1].shape, param.window);
  if (g.in_pixels() > INT32_MAX) return nullptr;
  return make_kernel([g](const Call& call) {
    const int64_t parts = ceil_div(g.in_channels, kChannels);
    pool_of(call.stream).for_each(g.batch * parts, [&](int64_t task, int) {
      const int64_t first = task % parts * kChannels;
      const int64_t channels = std::min(kChannels, g.in_channels - first);
      const int64_t image = task / parts * g.in_pixels() * g.in_channels + first;
      float* dx = call.out<float>() + image;
      for (int64_t pixel = 0; pixel < g.in_pixels(); ++pixel)
        std::fill_n(dx + pixel * g.in_channels, channels, 0.0F);
      for (int64_t index = task / parts * g.out_pixels(); index < (task / parts + 1) * g.out_pixels();
           ++index) {
        const float* dy = call.in<float>(2) + index * g.in_channels + first;
        spread_window(g, g.out_pixel(index), call.in<float>(0) + image, dy, channels, dx);
      }
    });
  });
}

}  // namespace

Algorithms pooling_gradient_algorithms() {
  return {{"PoolingBackward", "channels", max_pooling_gradient}};
}

}  // namespace graven::dnn::cpu
