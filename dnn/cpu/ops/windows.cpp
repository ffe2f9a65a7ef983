// Operators that visit each tap of each window, on planes of float32.
#include "dnn/cpu/ops/windows.h"

#include <bit>

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/ops/functor_for.h"
#include "dnn/geometry.h"

namespace graven::dnn::cpu {
namespace {

// The output pixels whose tap lies within the image.
Range readers_of(const WindowAxis& axis, int64_t tap) {
  const auto first_from = [&](int64_t position) {
    return std::min(axis.out, ceil_div(std::max<int64_t>(position - axis.source(0, tap), 0), axis.stride));
  };
  return {first_from(0), first_from(axis.in)};
}

// One tap, for a stretch of a row of output pixels. The pixels that it reads are the width's stride apart.
struct TapLine {
  int64_t tap, first_out, first_in, count;
};

// Within one plane. Each output pixel meets its taps in order.
template <class Visit>
void for_each_tap_line(const WindowGeometry& g, Visit visit) {
  for (int64_t tap = 0; tap < g.taps(); ++tap) {
    const int64_t a = tap / g.width.taps / g.height.taps;
    const int64_t b = tap / g.width.taps % g.height.taps;
    const int64_t c = tap % g.width.taps;
    const Range zs = readers_of(g.depth, a);
    const Range ys = readers_of(g.height, b);
    const Range xs = readers_of(g.width, c);
    for (int64_t z = zs.begin; z < zs.end && xs.size() > 0; ++z) {
      for (int64_t y = ys.begin; y < ys.end; ++y) {
        const int64_t in_row = g.depth.source(z, a) * g.height.in + g.height.source(y, b);
        visit(TapLine{tap, (z * g.height.out + y) * g.width.out + xs.begin,
                      in_row * g.width.in + g.width.source(xs.begin, c), xs.size()});
      }
    }
  }
}

bool suits(const Problem& problem, const WindowGeometry& g) {
  // A window that is mostly padding is quicker to clip.
  return problem.inputs[0].dtype == DType::Float32 && !g.channels_last && g.taps() <= 4 * g.in_pixels();
}

// Ascends with the value, and is highest for NaN. Integers compare without a branch, which here would go
// wrong half of the time.
int64_t rank_of(float value) {
  const int64_t bits = std::bit_cast<int32_t>(value);
  const int64_t magnitude = bits & INT32_MAX;
  const int64_t sign = bits >> 63;
  return magnitude > std::bit_cast<int32_t>(INFINITY) ? INT32_MAX : (magnitude ^ sign) - sign;
}

KernelPtr pooling_indices(const Problem& problem) {
  const WindowGeometry g = pooling_geometry(problem);
  if (!suits(problem, g)) return nullptr;
  return make_kernel([g](const Call& call) {
    const float* x = call.in<float>(0);
    pool_of(call.stream)
        .for_ranges(g.batch * g.in_channels, 4 * g.out_pixels() * g.taps(), [&](Range planes, int) {
          for (int64_t plane = planes.begin; plane < planes.end; ++plane) {
            int64_t* best = call.out<int64_t>() + plane * g.out_pixels();
            std::fill_n(best, g.out_pixels(), -1);
            for_each_tap_line(g, [&, stride = g.width.stride](const TapLine& line) {
              int64_t at = plane * g.in_pixels() + line.first_in;
              for (int64_t& index : std::span(best + line.first_out, line.count)) {
                const int64_t before = index < 0 ? at : index;
                index = before + ((rank_of(x[before]) - rank_of(x[at])) >> 63 & (at - before));
                at += stride;
              }
            });
          }
        });
  });
}

KernelPtr cut_patches(const Problem& problem) {
  WindowGeometry g = functor_for<portable::Images2Neibs>(problem).g;
  if (!suits(problem, g)) return nullptr;
  if (is_identity(g.width) && g.width.in == 1) std::swap(g.height, g.width);  // For longer lines.
  return make_kernel([g](const Call& call) {
    const int64_t taps = g.taps(), stride = g.width.stride;
    pool_of(call.stream).for_ranges(g.batch * g.in_channels, g.out_pixels() * taps, [&](Range planes, int) {
      for (int64_t plane = planes.begin; plane < planes.end; ++plane) {
        const float* image = call.in<float>(0) + plane * g.in_pixels();
        float* patches = call.out<float>() + plane * g.out_pixels() * taps;
        std::fill_n(patches, g.out_pixels() * taps, 0.0F);
        for_each_tap_line(g, [=](const TapLine& line) {
          for (int64_t i = 0; i < line.count; ++i)
            patches[(line.first_out + i) * taps + line.tap] = image[line.first_in + i * stride];
        });
      }
    });
  });
}

void add_line(const float* __restrict from, int64_t from_stride, float* __restrict to, int64_t to_stride,
              int64_t count) {
  if (from_stride == 1 && to_stride == 1) {
    for (int64_t i = 0; i < count; ++i) to[i] += from[i];
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] += from[i * from_stride];
  }
}

}  // namespace

KernelPtr sum_patches(const Problem& problem, bool taps_first) {
  const WindowGeometry g = functor_for<portable::SlidingWindowTranspose>(problem).g;
  if (!suits(problem, g)) return nullptr;
  const int64_t tap_stride = taps_first ? g.out_pixels() : 1, patch_stride = taps_first ? 1 : g.taps();
  return make_kernel([=](const Call& call) {
    pool_of(call.stream)
        .for_ranges(g.batch * g.in_channels, g.out_pixels() * g.taps(), [&](Range planes, int) {
          for (int64_t plane = planes.begin; plane < planes.end; ++plane) {
            const float* patches = call.in<float>(0) + plane * g.out_pixels() * g.taps();
            float* image = call.out<float>() + plane * g.in_pixels();
            std::fill_n(image, g.in_pixels(), 0.0F);
            for_each_tap_line(g, [=, stride = g.width.stride](const TapLine& line) {
              add_line(patches + line.tap * tap_stride + line.first_out * patch_stride, patch_stride,
                       image + line.first_in, stride, line.count);
            });
          }
        });
  });
}

Algorithms window_algorithms() {
  return {{"Images2Neibs", "lines", cut_patches},
          {"PoolingIndices", "lines", pooling_indices},
          {"SlidingWindowTranspose", "lines",
           [](const Problem& problem) { return sum_patches(problem, /*taps_first=*/false); }}};
}

}  // namespace graven::dnn::cpu
