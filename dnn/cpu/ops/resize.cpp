// Along one axis, by a table of taps that is made once.
#include <algorithm>

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/ops/blend_simd.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/ops/runs.h"
#include "dnn/cpu/simd/transpose.h"
#include "dnn/cpu/support.h"
#include "dnn/loops/moves.h"
#include "dnn/portable/launch_list.h"

namespace graven::dnn::cpu {
namespace {

class ResizeKernel : public Kernel {
 protected:
  explicit ResizeKernel(const Problem& problem) {
    const portable::LaunchList list = portable::launches_for(problem);
    table_ = std::get<portable::ResizeTaps>(list.launches.front().functor);
    g_ = std::get<portable::Resize>(list.launches.back().functor);
    // The scale of an antialiased window sets its taps, however small the tensors are.
    problem.device->budget().require_within_limit(list.workspace_bytes, "its table of taps");
  }

  // Threads share the pixels of the output's lines. Calls visit(lines, their pixels), `group` lines at a
  // time.
  void for_each_stretch(const Call& call, int64_t group, FunctionRef<void(Range, Range)> visit) const {
    const int64_t cycles = 1 + group * g_.x.inner * g_.taps / 4;
    pool_of(call.stream).for_ranges(ceil_div(g_.x.outer, group) * g_.out, cycles, [&](Range range, int) {
      int64_t line = range.begin / g_.out * group;
      for (int64_t first = range.begin % g_.out; range.begin < range.end; first = 0, line += group) {
        const Range pixels{first, std::min(g_.out, first + range.size())};
        visit({line, std::min(line + group, g_.x.outer)}, pixels);
        range.begin += pixels.size();
      }
    });
  }

  [[gnu::noinline]] void find_taps(int64_t pixel, portable::ResizeTap* taps) const {
    table_.compute(pixel, taps);
  }

  portable::Resize g_{};

 private:
  portable::ResizeTaps table_{};
};

// Each output pixel is a copy of one run of the axes behind it, in any dtype.
class ResizeToNearest final : public ResizeKernel {
 public:
  static bool supports(const Problem& problem) {
    const auto& param = problem.param.as<schema::ResizeParam>();
    return param.interpolation == schema::Interpolation::Nearest &&
           param.alignment != schema::Alignment::Crop;
  }

  explicit ResizeToNearest(const Problem& problem)
      : ResizeKernel(problem), run_bytes_(g_.x.inner * size_of(problem.outputs[0].dtype)) {}

  int64_t table_bytes() const override { return std::ssize(offsets_) * int64_t{sizeof(int64_t)}; }

  void prepare(Weights&, Stream&) override {
    offsets_.resize(g_.out);
    for (int64_t pixel = 0; pixel < g_.out; ++pixel) {
      portable::ResizeTap tap{};
      find_taps(pixel, &tap);
      offsets_[pixel] = tap.pixel * run_bytes_;
    }
  }

  void run(const Call& call) override {
    for_each_stretch(call, 1, [&](Range lines, Range pixels) {
      gather_runs(call.in<std::byte>(0) + lines.begin * g_.x.extent * run_bytes_,
                  std::span(offsets_).subspan(pixels.begin, pixels.size()), run_bytes_,
                  call.out<std::byte>() + (lines.begin * g_.out + pixels.begin) * run_bytes_);
    });
  }

 private:
  int64_t run_bytes_;
  Shape offsets_;
};

template <class T>
class ResizeByBlending final : public ResizeKernel {
 public:
  static bool supports(const Problem& problem) { return is_plain(problem, dtype_of<T>()); }

  explicit ResizeByBlending(const Problem& problem) : ResizeKernel(problem) {}

  int64_t table_bytes() const override {
    return static_cast<int64_t>(std::span(taps_).size_bytes() + std::span(points_).size_bytes());
  }

  void prepare(Weights&, Stream&) override {
    std::vector<portable::ResizeTap> window(g_.taps);
    taps_ = std::vector<simd::Tap<T>>(g_.out * g_.taps);
    points_ = std::vector<simd::Point<T>>(g_.out);
    simd::Tap<T>* next = taps_.data();
    for (int64_t pixel = 0; pixel < g_.out; ++pixel) {
      find_taps(pixel, window.data());
      const simd::Tap<T>* first = next;
      for (const auto& [source, weight] : window) {
        if (source < 0) break;
        if (weight != 0) *next++ = {source * g_.x.inner, static_cast<T>(weight)};
      }
      points_[pixel] = {first, next, static_cast<T>(window[0].pixel < 0 ? g_.extrapolation : -0.0)};
    }
  }

  // The channels of the blend are the axes behind the resized one. Without any, lines take their place.
  void run(const Call& call) override {
    constexpr int64_t kLinesAtOnce = 4;
    const int64_t inner = g_.x.inner;
    for_each_stretch(call, inner == 1 ? kLinesAtOnce : 1, [&](Range lines, Range pixels) {
      blend_({.points = std::span(points_).subspan(pixels.begin, pixels.size()),
              .channels = inner * lines.size(),
              .x = call.in<T>(0) + lines.begin * g_.x.extent * inner,
              .x_channel_stride = inner == 1 ? g_.x.extent : 1,
              .out = call.out<T>() + (lines.begin * g_.out + pixels.begin) * inner,
              .out_point_stride = inner,
              .out_channel_stride = inner == 1 ? g_.out : 1});
    });
  }

 private:
  std::vector<simd::Tap<T>> taps_;
  std::vector<simd::Point<T>> points_;
  simd::BlendFunction<T> blend_ = simd::blend_function<T>();
};

// To repeat each element is to transpose a matrix whose rows are all x.
KernelPtr repeat_elements(const Problem& problem) {
  const std::optional<Indexer> move = loops::strided_move(problem);
  if (!move || move->strides[move->rank - 1] != 0 || size_of(problem.inputs[0].dtype) != sizeof(float))
    return nullptr;
  const int64_t repeats = move->extents[move->rank - 1];
  return make_kernel(
      [repeats, count = problem.inputs[0].count(), transpose = simd::transpose_function()](const Call& call) {
        pool_of(call.stream).for_ranges(count, repeats / 2, [&](Range range, int) {
          transpose(call.in<float>(0) + range.begin, 0, call.out<float>() + range.begin * repeats, repeats,
                    repeats, range.size());
        });
      });
}

}  // namespace

Algorithms resize_algorithms() {
  return {{"Resize", "repeat", repeat_elements},
          {.op = "Resize",
           .name = "runs",
           .create = create_if_supported<ResizeToNearest>,
           .takes_rare_dtypes = true},
          {"Resize", "blend", create_on_floats<ResizeByBlending>}};
}

}  // namespace graven::dnn::cpu
