// ConvolutionBackwardData in NHWC. The pixels of the result that are whole strides apart form a phase. They
// are all read by the same taps, so each phase is an ordinary convolution of dy, and no product is spent on
// zeros.
#include <algorithm>

#include "dnn/cpu/conv/family.h"
#include "dnn/cpu/gemm/gemm.h"
#include "dnn/cpu/packed_operand.h"
#include "dnn/cpu/simd/row_sums.h"
#include "dnn/cpu/support.h"

namespace graven::dnn::cpu {
namespace {

// The pixels first, first + stride, ... of one axis. Tap `index` reads the i-th of them from pixel i +
// `shift` of dy.
struct AxisPhase {
  struct Tap {
    int64_t index, shift;
  };
  int64_t first, count;
  std::vector<Tap> taps;
};

std::vector<AxisPhase> phases_of(const WindowAxis& axis) {
  std::vector<AxisPhase> phases;
  for (int64_t first = 0; first < std::min(axis.stride, axis.in); ++first) {
    AxisPhase& phase = phases.emplace_back(AxisPhase{first, ceil_div(axis.in - first, axis.stride)});
    for (int64_t tap = 0; tap < axis.taps; ++tap) {
      const int64_t distance = first - axis.source(0, tap);
      if (distance % axis.stride == 0) phase.taps.push_back({tap, distance / axis.stride});
    }
  }
  return phases;
}

class Phase {
 public:
  Phase(const WindowGeometry& g, const AxisPhase& z, const AxisPhase& y, const AxisPhase& x)
      : g_(g), first_{0, z.first, y.first, x.first}, counts_{g.batch, z.count, y.count, x.count} {
    for (const auto& a : z.taps) {
      for (const auto& b : y.taps) {
        for (const auto& c : x.taps) {
          taps_.push_back((a.index * g.height.taps + b.index) * g.width.taps + c.index);
          shifts_.push_back({0, a.shift, b.shift, c.shift});
        }
      }
    }
  }

  const Shape& taps() const { return taps_; }
  int64_t pixels() const { return counts_.n * counts_.z * counts_.y * counts_.x; }

  // Calls visit(place in the range, pixel of the phase).
  template <class Visit>
  void for_each_pixel(Range range, Visit visit) const {
    for (int64_t index = range.begin; index < range.end;) {
      const int64_t row = index / counts_.x;
      Pixel pixel{row / counts_.y / counts_.z, row / counts_.y % counts_.z, row % counts_.y,
                  index % counts_.x};
      for (; pixel.x < counts_.x && index < range.end; ++pixel.x, ++index) visit(index - range.begin, pixel);
    }
  }

  // Where the pixel's channels start in the result.
  int64_t target(const Pixel& pixel) const {
    const int64_t plane = pixel.n * g_.depth.in + first_.z + pixel.z * g_.depth.stride;
    const int64_t row = plane * g_.height.in + first_.y + pixel.y * g_.height.stride;
    return (row * g_.width.in + first_.x + pixel.x * g_.width.stride) * g_.in_channels;
  }

  // The channels of dy that reach the pixel through the phase's i-th tap, or null.
  template <class T>
  const T* source(const T* dy, const Pixel& pixel, size_t i) const {
    const int64_t z = pixel.z + shifts_[i].z;
    const int64_t y = pixel.y + shifts_[i].y;
    const int64_t x = pixel.x + shifts_[i].x;
    if (z < 0 || z >= g_.depth.out || y < 0 || y >= g_.height.out || x < 0 || x >= g_.width.out)
      return nullptr;
    return dy + (((pixel.n * g_.depth.out + z) * g_.height.out + y) * g_.width.out + x) * g_.out_channels;
  }

 private:
  const WindowGeometry& g_;
  Pixel first_, counts_;
  Shape taps_;
  std::vector<Pixel> shifts_;
};

// A task is a block of the pixels of one phase.
class PhasedKernel : public Kernel {
 public:
  int64_t workspace_bytes() const override { return workspace.bytes(); }
  void prepare(Weights& weights, Stream& stream) override { filter.prepare(weights, stream); }

  void run(const Call& call) override {
    const void* w = filter.get<void>(call);
    // The first phase has the most pixels. Phases are innermost, so that neighbouring tasks read the same
    // pixels.
    const int64_t blocks = ceil_div(phases[0].pixels(), block_pixels);
    pool_of(call.stream).for_each(blocks * std::ssize(phases), [&](int64_t task, int thread) {
      const size_t phase = task % phases.size();
      const int64_t begin = task / std::ssize(phases) * block_pixels;
      const Range pixels{begin, std::min(begin + block_pixels, phases[phase].pixels())};
      if (pixels.size() > 0) run_block(call, w, phase, pixels, thread);
    });
  }

 protected:
  explicit PhasedKernel(const Problem& problem)
      : g(convolution_geometry(problem)), threads(threads_of(problem)) {
    for (const AxisPhase& z : phases_of(g.depth)) {
      for (const AxisPhase& y : phases_of(g.height)) {
        for (const AxisPhase& x : phases_of(g.width)) phases.emplace_back(g, z, y, x);
      }
    }
    const int64_t blocks = ceil_div(threads == 1 ? 1 : 4 * threads, std::ssize(phases));
    block_pixels = round_up(ceil_div(phases[0].pixels(), std::max(blocks, ceil_div(phases[0].pixels(), 144))),
                            simd::kTileRows);
  }

  virtual void run_block(const Call& call, const void* w, size_t phase, Range pixels, int thread) const = 0;

  const WindowGeometry g;
  const int threads;
  std::vector<Phase> phases;
  int64_t block_pixels;
  WorkspaceLayout workspace;
  PackedOperand filter;
};

template <class T>
class PhasedGemm final : public PhasedKernel {
 public:
  static bool supports(const Problem& problem) { return is_plain_convolution(problem, dtype_of<T>()); }

  explicit PhasedGemm(const Problem& problem)
      : PhasedKernel(problem),
        gemm_({block_pixels, g.group_inputs(), g.taps() * g.group_outputs()}, 1),
        one_tap_({1, g.group_inputs(), g.group_outputs()}, 1),
        zeros_(g.out_channels) {
    // A panel holds the taps of each phase in turn.
    Shape order;
    for (const Phase& phase : phases) {
      first_taps_.push_back(std::ssize(order));
      order.insert(order.end(), phase.taps().begin(), phase.taps().end());
    }
    const int64_t panels = g.groups * gemm_.panel_count();
    const auto pack = [this, order](const T* w, int64_t panel, T* packed) {
      const int64_t row = g.taps() * g.group_inputs();
      w += panel / gemm_.panel_count() * g.group_outputs() * row;
      packed += panel * gemm_.panel_size();
      for (int64_t tap : order) {
        one_tap_.pack_panel(w + tap * g.group_inputs(), {row, 1}, panel % gemm_.panel_count(), packed);
        packed += one_tap_.panel_size();
      }
    };
    filter = {problem,
              0,
              fmt::format("phase panels {} {} [{}]", gemm_.panel_width(), g.groups, join(order)),
              panels * gemm_.panel_size(),
              panels,
              pack,
              workspace};
    table_ = workspace.add<const T*>(block_pixels * g.taps(), threads);
    results_ = workspace.add<T>(phases.size() > 1 ? block_pixels * g.in_channels : 0, threads);
  }

 private:
  void run_block(const Call& call, const void* packed, size_t index, Range pixels,
                 int thread) const override {
    const T* w = static_cast<const T*>(packed);
    const Phase& phase = phases[index];
    const T** table = table_.in(call, thread);
    phase.for_each_pixel(pixels, [&](int64_t place, const Pixel& pixel) {
      for (size_t tap = 0; tap < phase.taps().size(); ++tap) {
        const T* source = phase.source(call.in<T>(1), pixel, tap);
        table[tap * pixels.size() + place] = source != nullptr ? source : zeros_.data();
      }
    });
    T* results = phases.size() > 1 ? results_.in(call, thread) : call.out<T>() + pixels.begin * g.in_channels;
    if (phase.taps().empty()) std::fill_n(results, pixels.size() * g.in_channels, T{});
    for (int64_t group = 0; group < g.groups && !phase.taps().empty(); ++group) {
      gemm_.multiply({.m = pixels.size(),
                      .n = g.group_inputs(),
                      .a_runs = table,
                      .a_stride = pixels.size(),
                      .a_offset = group * g.group_outputs(),
                      .segments = std::ssize(phase.taps()),
                      .k = g.group_outputs(),
                      .b = w + group * gemm_.packed_size() + first_taps_[index] * one_tap_.panel_size(),
                      .panel_stride = gemm_.panel_size(),
                      .out = results + group * g.group_inputs(),
                      .out_stride = g.in_channels});
    }
    if (phases.size() == 1) return;
    phase.for_each_pixel(pixels, [&](int64_t place, const Pixel& pixel) {
      std::copy_n(results + place * g.in_channels, g.in_channels, call.out<T>() + phase.target(pixel));
    });
  }

  BasicGemm<T> gemm_, one_tap_;
  Shape first_taps_;  // Per phase, within a panel.
  std::vector<T> zeros_;
  WorkspaceLayout::Part<const T*> table_;
  WorkspaceLayout::Part<T> results_;
};

class PhasedDepthwise final : public PhasedKernel {
 public:
  static bool supports(const Problem& problem) {
    if (!is_plain_convolution(problem)) return false;
    const WindowGeometry geometry = convolution_geometry(problem);
    return geometry.group_inputs() == 1 && geometry.group_outputs() == 1;
  }

  explicit PhasedDepthwise(const Problem& problem) : PhasedKernel(problem) {
    const auto pack = [this](const float* w, int64_t tap, float* packed) {
      for (int64_t c = 0; c < g.groups; ++c) packed[tap * g.groups + c] = w[c * g.taps() + tap];
    };
    filter = {problem, 0, "channels of each tap", g.taps() * g.groups, g.taps(), pack, workspace};
    rows_ = workspace.add<const float*>(2 * g.taps(), threads);
  }

 private:
  void run_block(const Call& call, const void* packed, size_t index, Range pixels,
                 int thread) const override {
    const auto* w = static_cast<const float*>(packed);
    const Phase& phase = phases[index];
    const float** sources = rows_.in(call, thread);
    const float** factors = sources + g.taps();
    phase.for_each_pixel(pixels, [&](int64_t, const Pixel& pixel) {
      int64_t terms = 0;
      for (size_t tap = 0; tap < phase.taps().size(); ++tap) {
        sources[terms] = phase.source(call.in<float>(1), pixel, tap);
        if (sources[terms] != nullptr) factors[terms++] = w + phase.taps()[tap] * g.groups;
      }
      sums_.products(sources, factors, terms, call.out<float>() + phase.target(pixel), g.groups);
    });
  }

  simd::RowSums sums_ = simd::row_sums();
  WorkspaceLayout::Part<const float*> rows_;
};

}  // namespace

Algorithms transposed_convolution_algorithms() {
  return {{"ConvolutionBackwardData", "depthwise", create_if_supported<PhasedDepthwise>},
          {"ConvolutionBackwardData", "gemm", create_on_floats<PhasedGemm>}};
}

}  // namespace graven::dnn::cpu
