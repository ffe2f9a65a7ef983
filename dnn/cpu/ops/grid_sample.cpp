// Operators that are told where to sample, a point at a time: GridSample, and DeformablePatches.
#include "dnn/cpu/ops/axis_taps.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/ops/functor_for.h"
#include "dnn/cpu/ops/image_sampler.h"
#include "dnn/cpu/support.h"

namespace graven::dnn::cpu {
namespace {

using simd::Point;
using simd::Tap;

template <class T>
class GridSample final : public Kernel {
 public:
  static bool supports(const Problem& problem) { return is_plain(problem, dtype_of<T>()); }

  explicit GridSample(const Problem& problem)
      : rule_(problem.param.as<schema::GridSampleParam>()),
        g_(functor_for<portable::GridSample>(problem)),
        batch_(problem.inputs[0].shape[0]),
        most_taps_(rule_.interpolation == schema::Interpolation::Nearest  ? 1
                   : rule_.interpolation == schema::Interpolation::Linear ? 1 << g_.axes
                                                                          : 1 << 2 * g_.axes),
        sampler_(problem, g_.out_pixels * most_taps_, workspace_),
        taps_(workspace_.add<Tap<T>>(kBlock * most_taps_, threads_of(problem))) {}

  int64_t workspace_bytes() const override { return workspace_.bytes(); }

  void run(const Call& call) override {
    sampler_.read_image(call);
    const int64_t blocks = ceil_div(g_.out_pixels, kBlock);
    const int64_t cycles = kBlock * (30 + most_taps_ * g_.channels / 4);
    pool_of(call.stream).for_ranges(batch_ * blocks, cycles, [&](Range range, int thread) {
      for (int64_t block = range.begin; block < range.end; ++block)
        sample_block(call, thread, block / blocks, block % blocks * kBlock);
    });
  }

 private:
  static constexpr int64_t kBlock = ImageSampler<T>::kMostPoints;

  void sample_block(const Call& call, int thread, int64_t sample, int64_t first) const {
    const int64_t count = std::min(kBlock, g_.out_pixels - first);
    const T* coordinates = call.in<T>(1) + (sample * g_.out_pixels + first) * g_.axes;
    Point<T> points[kBlock];
    Tap<T>* next = taps_.in(call, thread);
    const bool is_bilinear = g_.axes == 2 && rule_.interpolation == schema::Interpolation::Linear;
    const T scales[] = {g_.pixels_per_unit<T>(0), g_.pixels_per_unit<T>(1)};
    const T limits[] = {static_cast<T>(g_.extents[0] - 1), static_cast<T>(g_.extents[1] - 1)};
    const T shift = g_.align_corners ? 0 : 0.5;
    const int64_t across = sampler_.pixel_stride();
    const int64_t down = across * g_.extents[0];
    for (int64_t i = 0; i < count; ++i, coordinates += g_.axes) {
      points[i].begin = next;
      const T x = (coordinates[0] + 1) * scales[0] - shift;
      const T y = is_bilinear ? (coordinates[1] + 1) * scales[1] - shift : -1;
      if (x >= 0 && x < limits[0] && y >= 0 && y < limits[1]) {
        next = bilinear_taps(y, x, down, across, T{1}, next);
      } else if (is_bilinear && rule_.border == schema::SampleBorder::Zero) {
        next = bilinear_taps_within(g_.extents[1], g_.extents[0], y, x, down, across, T{1}, next);
      } else {
        next = taps_at(coordinates, next);
      }
      points[i].end = next;
      points[i].initial = 0;
    }
    sampler_.blend(call, thread, sample, std::span(points).first(count),
                   call.out<T>() + sample * g_.channels * g_.out_pixels + first, g_.out_pixels);
  }

  Tap<T>* taps_at(const T* coordinates, Tap<T>* taps) const {
    int64_t stride = sampler_.pixel_stride();
    const auto along = [&](int axis, Tap<T>* to) {
      const T at = (coordinates[axis] + 1) * g_.pixels_per_unit<T>(axis) - T(g_.align_corners ? 0 : 0.5);
      const int64_t extent = g_.extents[axis];
      return std::span(to, axis_taps(at, extent, std::exchange(stride, stride * extent), rule_, to));
    };
    if (g_.axes == 1) return taps + along(0, taps).size();
    Tap<T> first[4], next[4], plane[16];
    std::span<const Tap<T>> inner = along(0, first);
    if (g_.axes == 3) inner = {plane, outer_product<T>(along(1, next), inner, plane)};
    return outer_product<T>(along(g_.axes - 1, next), inner, taps);
  }

  schema::GridSampleParam rule_;
  portable::GridSample g_;
  int64_t batch_, most_taps_;
  WorkspaceLayout workspace_;
  ImageSampler<T> sampler_;
  WorkspaceLayout::Part<Tap<T>> taps_;
};

// Its image is in NHWC already. A point is one tap of the window, for a run of channels that share it.
class DeformablePatches final : public Kernel {
 public:
  static bool supports(const Problem& problem) { return is_plain_float32(problem); }

  explicit DeformablePatches(const Problem& problem)
      : d_(functor_for<portable::DeformablePatches>(problem)) {}

  void run(const Call& call) override {
    const WindowGeometry& g = d_.g;
    const int64_t cycles = g.width.out * g.taps() * (30 + g.in_channels / 2);
    pool_of(call.stream).for_ranges(g.batch * g.height.out, cycles, [&](Range rows, int) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        for (int64_t channel = 0; channel < g.in_channels; channel += d_.run) {
          for (int64_t tap = 0; tap < g.taps(); ++tap) {
            for (int64_t x = 0; x < g.width.out; x += kBlock)
              sample_block(call, {row / g.height.out, 0, row % g.height.out, x}, channel, tap);
          }
        }
      }
    });
  }

 private:
  static constexpr int64_t kBlock = 64;

  void sample_block(const Call& call, const Pixel& first, int64_t channel, int64_t tap) const {
    const WindowGeometry& g = d_.g;
    const int64_t map = d_.map_of(first.n, channel, tap);
    const int64_t pixel = first.y * g.width.out + first.x;
    const float* shifts = call.in<float>(1) + 2 * map * g.out_pixels() + pixel;
    const float* masks = call.in<float>(2) + map * g.out_pixels() + pixel;
    const auto row = static_cast<float>(g.height.source(first.y, tap / g.width.taps));
    const int64_t column = g.width.source(first.x, tap % g.width.taps);
    const int64_t count = std::min(kBlock, g.width.out - first.x);
    Point<float> points[kBlock];
    Tap<float> taps[4 * kBlock];
    for (int64_t i = 0; i < count; ++i) {
      const float y = row + shifts[i];
      const float x = static_cast<float>(column + i * g.width.stride) + shifts[g.out_pixels() + i];
      // A mask that is not finite spoils the point, even outside the image.
      points[i] = {taps + 4 * i, taps + 4 * i, masks[i] * 0};
      if (y >= 0 && y < static_cast<float>(g.height.in - 1) && x >= 0 &&
          x < static_cast<float>(g.width.in - 1)) {
        points[i].end =
            bilinear_taps(y, x, g.width.in * g.in_channels, g.in_channels, masks[i], taps + 4 * i);
      } else if (y > -1 && x > -1) {
        points[i].end = bilinear_taps_within(g.height.in, g.width.in, y, x, g.width.in * g.in_channels,
                                             g.in_channels, masks[i], taps + 4 * i);
      }
    }
    blend_({std::span(points).first(count), d_.run, call.in<float>(0) + d_.in_image(first.n, 0, channel), 1,
            call.out<float>() + d_.in_patches(first.n, pixel, tap, channel), g.taps() * g.in_channels, 1});
  }

  portable::DeformablePatches d_;
  simd::BlendFunction<float> blend_ = simd::blend_function<float>();
};

}  // namespace

Algorithms grid_sample_algorithms() {
  return {{"DeformablePatches", "blend", create_if_supported<DeformablePatches>},
          {"GridSample", "blend", create_on_floats<GridSample>}};
}

}  // namespace graven::dnn::cpu
