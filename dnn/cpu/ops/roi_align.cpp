// The samples of a bin form a grid, so its taps are the product of those along each axis. In a mean, taps on
// one pixel are merged first, which leaves about one per pixel that the bin covers.
#include "dnn/cpu/ops/axis_taps.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/ops/functor_for.h"
#include "dnn/cpu/ops/image_sampler.h"
#include "dnn/cpu/support.h"
#include "dnn/portable/host.h"

namespace graven::dnn::cpu {
namespace {

using schema::ROIAlignMode;
using simd::Point;
using simd::Tap;

template <class T>
class RoiAlign final : public Kernel {
 public:
  static bool supports(const Problem& problem) {
    return is_plain(problem, dtype_of<T>()) &&
           problem.param.as<schema::ROIAlignParam>().mode != ROIAlignMode::Max;
  }

  explicit RoiAlign(const Problem& problem)
      : roi_(functor_for<portable::ROIAlign>(problem)),
        operands_(portable::describe_operands(problem)),
        bins_(roi_.r.height.out * roi_.r.width.out),
        axis_room_(std::min(kMostAxisTaps, std::max(most_taps_along(0), most_taps_along(1)))),
        room_(std::max(axis_room_ * axis_room_, kLeastRoom)),
        sampler_(problem, roi_.r.boxes * bins_ * kUsualTaps / roi_.r.batch, workspace_, !is_mean()),
        taps_(workspace_.add<Tap<T>>(room_ + (roi_.r.width.out + 1) * axis_room_, threads_of(problem))),
        columns_(workspace_.add<AxisTaps>(roi_.r.width.out, threads_of(problem))) {}

  int64_t workspace_bytes() const override { return workspace_.bytes(); }

  void run(const Call& call) override {
    sampler_.read_image(call);
    portable::bind(operands_, call);
    const int64_t elements = roi_.r.channels * bins_;
    pool_of(call.stream).for_ranges(roi_.r.boxes, 50 * bins_ + 3 * elements, [&](Range boxes, int thread) {
      for (int64_t box = boxes.begin; box < boxes.end; ++box) {
        // The portable kernel refuses what is wrong, and needs no room for its taps.
        if (!pool_box(call, thread, box))
          portable::run_items({roi_}, operands_, sizeof(T) == sizeof(double),
                              {box * elements, (box + 1) * elements});
      }
    });
  }

 private:
  static constexpr int64_t kMostAxisTaps = 256, kLeastRoom = 2048, kUsualTaps = 16;

  // As much of a portable::Io as finding a bin takes.
  struct Corners {
    using Real = T;
    T load(int input, int64_t at) const { return call.in<T>(input)[at]; }
    const Call& call;
  };

  // Of one row or column of bins.
  struct AxisTaps {
    std::span<const Tap<T>> taps;
    bool has_gap;  // Whether a sample lies outside the image, and so counts as 0.
  };

  bool is_mean() const { return roi_.mode == ROIAlignMode::Average; }
  int64_t extent_of(int axis) const { return axis == 0 ? roi_.r.width.in : roi_.r.height.in; }
  int64_t most_taps_along(int axis) const {
    return 2 * (roi_.samples[axis] > 0 ? roi_.samples[axis] : extent_of(axis) + 2);
  }

  // Nothing if they need more room.
  std::optional<AxisTaps> taps_along(const Call& call, int64_t box, int axis, int64_t bin,
                                     Tap<T>* taps) const {
    const auto span = roi_.span(Corners{call}, {.box = box, .row = bin, .column = bin}, axis);
    if (span.samples > portable::ROIAlign::kMostSamples) return std::nullopt;
    const int64_t stride = sampler_.pixel_stride() * (axis == 0 ? 1 : roi_.r.width.in);
    int64_t count = 0;
    bool has_gap = span.samples == 0;
    for (int64_t index = 0; index < span.samples; ++index) {
      const portable::AxisSample<T> sample = roi_.sample(extent_of(axis), span, index);
      has_gap = has_gap || sample.count == 0;
      for (int i = 0; i < sample.count; ++i) {
        const Tap<T> tap{sample.pixels[i] * stride, sample.weights[i] / T(is_mean() ? span.samples : 1)};
        if (is_mean() && merge(tap, std::span(taps, count))) continue;
        if (count == axis_room_) return std::nullopt;
        taps[count++] = tap;
      }
    }
    return AxisTaps{std::span(taps, count), has_gap};
  }

  // A weight of 0 stays apart, since it turns an infinity into NaN.
  static bool merge(const Tap<T>& tap, std::span<Tap<T>> earlier) {
    for (Tap<T>& other : earlier.last(std::min<size_t>(earlier.size(), 3))) {
      if (other.offset != tap.offset || (other.weight == 0) != (tap.weight == 0)) continue;
      other.weight += tap.weight;
      return true;
    }
    return false;
  }

  // Whether it could.
  bool pool_box(const Call& call, int thread, int64_t box) const {
    const auto sample = convert<int64_t>(call.in<T>(1)[box * 5]);
    if (sample < 0 || sample >= roi_.r.batch) return false;
    Tap<T>* const taps = taps_.in(call, thread);
    const std::span columns(columns_.in(call, thread), roi_.r.width.out);
    for (int64_t x = 0; x < roi_.r.width.out; ++x) {
      const std::optional column = taps_along(call, box, 0, x, taps + room_ + (x + 1) * axis_room_);
      if (!column) return false;
      columns[x] = *column;
    }
    Point<T> points[ImageSampler<T>::kMostPoints];
    size_t count = 0;
    Tap<T>* next = taps;
    T* out = call.out<T>() + box * roi_.r.channels * bins_;
    const auto flush = [&] {
      sampler_.blend(call, thread, sample, {points, count}, out, bins_);
      out += std::exchange(count, 0);
      next = taps;
    };
    for (int64_t y = 0; y < roi_.r.height.out; ++y) {
      const std::optional row = taps_along(call, box, 1, y, taps + room_);
      if (!row) return false;
      for (const AxisTaps& column : columns) {
        if (count == std::size(points) ||
            (next - taps) + std::ssize(row->taps) * std::ssize(column.taps) > room_)
          flush();
        Point<T>& point = points[count++];
        point.begin = next;
        point.end = next = outer_product(row->taps, column.taps, next);
        point.initial = is_mean() || row->has_gap || column.has_gap ? 0 : -INFINITY;
      }
    }
    flush();
    return true;
  }

  portable::ROIAlign roi_;
  portable::Operands operands_;
  int64_t bins_;
  int64_t axis_room_, room_;  // For the taps of one AxisTaps, and for those of the points.
  WorkspaceLayout workspace_;
  ImageSampler<T> sampler_;
  WorkspaceLayout::Part<Tap<T>> taps_;  // Those of the points, then of a row, then of each column.
  WorkspaceLayout::Part<AxisTaps> columns_;
};

}  // namespace

Algorithms roi_align_algorithms() {
  return {{"ROIAlign", "blend", create_on_floats<RoiAlign>}};
}

}  // namespace graven::dnn::cpu
