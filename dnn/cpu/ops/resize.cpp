// Each output pixel along the axis is a weighted sum of whole runs of the axes behind it.
#include <algorithm>

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/simd/row_sums.h"
#include "dnn/cpu/support.h"
#include "dnn/portable/launch_list.h"

namespace graven::dnn::cpu {
namespace {

class ResizeByRuns final : public Kernel {
 public:
  static bool supports(const Problem& problem) { return is_plain_float32(problem); }

  explicit ResizeByRuns(const Problem& problem) {
    const portable::LaunchList list = portable::launches_for(problem);
    table_ = std::get<portable::ResizeTaps>(list.launches.front().functor);
    g_ = std::get<portable::Resize>(list.launches.back().functor);
    // The scale of an antialiased window sets its taps, however small the tensors are.
    problem.device->budget().require_within_limit(list.workspace_bytes, "its table of taps");
    rows_ = workspace_.add<const float*>(g_.taps, threads_of(problem));
  }

  int64_t table_bytes() const override {
    return (std::ssize(starts_) + std::ssize(offsets_)) * int64_t{sizeof(int64_t)} +
           std::ssize(weights_) * int64_t{sizeof(float)};
  }
  int64_t workspace_bytes() const override { return workspace_.bytes(); }

  void prepare(Weights&, Stream&) override {
    std::vector<portable::ResizeTap> taps(g_.taps);
    starts_ = {0};
    for (int64_t pixel = 0; pixel < g_.out; ++pixel) {
      table_.compute(pixel, taps.data());
      for (const auto& [source, weight] : taps) {
        if (source < 0) break;
        if (weight == 0) continue;
        offsets_.push_back(source * g_.x.inner);
        weights_.push_back(static_cast<float>(weight));
      }
      starts_.push_back(std::ssize(offsets_));
    }
  }

  void run(const Call& call) override {
    const int64_t run = g_.x.inner;
    pool_of(call.stream).for_ranges(g_.x.outer * g_.out, 4 + run * g_.taps / 4, [&](Range range, int thread) {
      while (range.begin < range.end) {
        const int64_t first = range.begin % g_.out;
        const Range pixels{first, std::min(g_.out, first + range.size())};
        const int64_t line = range.begin / g_.out;
        const float* x = call.in<float>(0) + line * g_.x.extent * run;
        float* out = call.out<float>() + line * g_.out * run;
        if (run == 1) {
          blend_pixels(x, pixels, out);
        } else {
          for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel)
            blend(x, {starts_[pixel], starts_[pixel + 1]}, rows_.in(call, thread), out + pixel * run);
        }
        range.begin += pixels.size();
      }
    });
  }

 private:
  void blend_pixels(const float* x, Range pixels, float* out) const {
    const auto outside = static_cast<float>(g_.extrapolation);
    for (int64_t pixel = pixels.begin, tap = starts_[pixel]; pixel < pixels.end; ++pixel) {
      const int64_t end = starts_[pixel + 1];
      float sum = tap < end ? -0.0F : outside;
      for (; tap < end; ++tap) sum += weights_[tap] * x[offsets_[tap]];
      out[pixel] = sum;
    }
  }

  void blend(const float* x, Range taps, const float** rows, float* out) const {
    const int64_t run = g_.x.inner;
    if (taps.size() == 0) {
      std::fill_n(out, run, static_cast<float>(g_.extrapolation));
    } else if (taps.size() == 1) {
      std::copy_n(x + offsets_[taps.begin], run, out);
    } else {
      for (int64_t tap = taps.begin; tap < taps.end; ++tap) rows[tap - taps.begin] = x + offsets_[tap];
      sums_.weighted(rows, &weights_[taps.begin], taps.size(), out, run);
    }
  }

  portable::ResizeTaps table_{};
  portable::Resize g_{};
  // The taps of output pixel i are those from starts_[i] up to starts_[i + 1].
  Shape starts_, offsets_;
  std::vector<float> weights_;
  simd::RowSums sums_ = simd::row_sums();
  WorkspaceLayout workspace_;
  WorkspaceLayout::Part<const float*> rows_;
};

}  // namespace

Algorithms resize_algorithms() {
  return {{"Resize", "runs", create_if_supported<ResizeByRuns>}};
}

}  // namespace graven::dnn::cpu
