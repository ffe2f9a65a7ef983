// A task copies the lines that it reads, with their padding, so that the vector kernel meets no border. A
// channel that has several outputs is copied once for each.
#include <algorithm>
#include <cstring>

#include "dnn/cpu/loops/box.h"
#include "dnn/cpu/packed_operand.h"
#include "dnn/cpu/processor.h"
#include "dnn/cpu/quantized/depthwise_simd.h"
#include "dnn/cpu/quantized/family.h"
#include "dnn/cpu/quantized/requantizer.h"

namespace graven::dnn::cpu {
namespace {

using simd::kSumColumns;

// The sums of about this many pixels stay in the first-level cache.
constexpr int64_t kStepPixels = 112;

// How many input pixels this many output pixels span.
int64_t span_of(const WindowAxis& axis, int64_t pixels) {
  return (pixels - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
}

class QuantizedDepthwise final : public Kernel {
 public:
  static bool supports(const Problem& problem) {
    const WindowGeometry g = linear_geometry(problem).g;
    // The padding is copied, so it must not dwarf the image.
    const auto is_modest = [](const WindowAxis& axis) { return span_of(axis, axis.out) <= 4 * axis.in + 64; };
    return is_modest(g.height) && is_modest(g.width) && g.channels_last && g.groups > 1 &&
           g.group_inputs() == 1 && problem.inputs[0].count() > 0 && g.taps() <= simd::kMostExactTaps;
  }

  explicit QuantizedDepthwise(const Problem& problem)
      : linear_(linear_geometry(problem)), requantizer_(problem) {
    if (g_.width.dilation == 1) function_ = simd::depthwise_sums(g_.width.taps, g_.width.stride);
    const bool slides = function_ != nullptr;
    if (!slides) function_ = simd::depthwise_sums(1, 1);
    input_step_ = (slides ? 1 : g_.width.stride) * channels_;

    const int threads = threads_of(problem);
    const int64_t fitting =
        std::max<int64_t>(cache_sizes().level2 / 4 / g_.depth.taps / line_bytes_ / g_.height.stride, 2);
    bands_ = std::min(g_.height.out, round_up(ceil_div(g_.height.out, fitting), ceil_div(threads, planes_)));
    plane_bytes_ = span_of(g_.height, ceil_div(g_.height.out, bands_)) * line_bytes_;
    for (int64_t z = 0; z < g_.depth.taps; ++z) {
      for (int64_t y = 0; y < g_.height.taps; ++y) {
        for (int64_t x = 0; x < (slides ? 1 : g_.width.taps); ++x)
          runs_.push_back(z * plane_bytes_ + y * g_.height.dilation * line_bytes_ +
                          x * g_.width.dilation * channels_);
      }
    }

    const int64_t chunks = ceil_div(channels_, kSumColumns);
    const auto pack = [this](const int8_t* w, int64_t chunk, float* packed) {
      pack_chunk(w, chunk * kSumColumns, packed + chunk * chunk_floats_);
    };
    const std::string layout = fmt::format("integer depthwise {}", linear_.flipped);
    filter_ = {problem, kWeightInput, layout, chunks * chunk_floats_, chunks, pack, workspace_};
    padded_ = workspace_.add<uint8_t>(g_.depth.taps * plane_bytes_ + simd::kMostLanes, threads);
    sums_ = workspace_.add<int32_t>((step_lines_ * g_.width.out + simd::kBytePixels) * kSumColumns, threads);
  }

  int64_t workspace_bytes() const override { return workspace_.bytes(); }
  bool may_overwrite(size_t input) const override { return requantizer_.may_overwrite(input); }
  void prepare(Weights& weights, Stream& stream) override { filter_.prepare(weights, stream); }

  void run(const Call& call) override {
    const auto* packed = filter_.get<float>(call);
    pool_of(call.stream).for_each(planes_ * bands_, [&](int64_t task, int thread) {
      const Range lines = part_of(g_.height.out, bands_, task % bands_);
      const int64_t plane = task / bands_;
      uint8_t* padded = padded_.in(call, thread);
      for (int64_t tap = 0; tap < g_.depth.taps; ++tap)
        copy_lines(source_plane(call, plane, tap), lines, padded + tap * plane_bytes_);
      for (int64_t line = lines.begin; line < lines.end; line += step_lines_) {
        compute(call, packed, padded + (line - lines.begin) * g_.height.stride * line_bytes_,
                plane * g_.height.out + line, std::min(step_lines_, lines.end - line),
                sums_.in(call, thread));
      }
    });
  }

 private:
  // A row of floats for each tap, then one of their int32 sums.
  void pack_chunk(const int8_t* w, int64_t first, float* chunk) const {
    std::fill_n(chunk, chunk_floats_, 0.0F);
    for (int64_t c = 0; c < std::min(kSumColumns, channels_ - first); ++c) {
      int32_t sum = 0;
      for (int64_t tap = 0; tap < g_.taps(); ++tap) {
        const int8_t value = w[linear_.weight_at(0, first + c, tap)];
        chunk[tap * kSumColumns + c] = value;
        sum += value;
      }
      std::memcpy(chunk + g_.taps() * kSumColumns + c, &sum, sizeof(sum));
    }
  }

  // What a tap along the depth reads for a plane of the result, counted over the batch. Null in the padding.
  const uint8_t* source_plane(const Call& call, int64_t plane, int64_t tap) const {
    const int64_t z = g_.depth.source(plane % g_.depth.out, tap);
    if (!g_.depth.inside(z)) return nullptr;
    return call.in<uint8_t>(0) +
           (plane / g_.depth.out * g_.depth.in + z) * g_.height.in * g_.width.in * g_.in_channels;
  }

  void copy_lines(const uint8_t* plane, Range lines, uint8_t* to) const {
    const int64_t left = std::min(g_.width.pad_begin * channels_, line_bytes_);
    const int64_t top = g_.height.source(lines.begin, 0);
    for (int64_t y = top; y < top + span_of(g_.height, lines.size()); ++y, to += line_bytes_) {
      const bool is_inside = plane != nullptr && g_.height.inside(y);
      const int64_t count = is_inside ? std::min(g_.width.in * channels_, line_bytes_ - left) : 0;
      std::memset(to, requantizer_.x_zero(), left);
      if (count > 0) copy_pixels(plane + y * g_.width.in * g_.in_channels, count, to + left);
      std::memset(to + left + count, requantizer_.x_zero(), line_bytes_ - left - count);
    }
  }

  // It writes `count` bytes.
  void copy_pixels(const uint8_t* from, int64_t count, uint8_t* to) const {
    if (const int64_t repeats = g_.group_outputs(); repeats > 1) {
      copy_box({repeats, count / repeats, 1, 1}, 1, {reinterpret_cast<const std::byte*>(from), {0, 1}},
               {reinterpret_cast<std::byte*>(to), {1, repeats}});
      from = to;
    }
    requantizer_.kernels.copy_flipped(from, count, requantizer_.x_flip(), to);
  }

  // `line` counts over the batch.
  void compute(const Call& call, const float* chunk, const uint8_t* x, int64_t line, int64_t count,
               int32_t* sums) const {
    for (int64_t c = 0; c < channels_; c += kSumColumns, chunk += chunk_floats_) {
      const int64_t channels = std::min(kSumColumns, channels_ - c);
      function_({x + c, runs_.data(), std::ssize(runs_), input_step_, g_.height.stride * line_bytes_, count,
                 g_.width.out, channels, chunk, sums});
      requantizer_.finish_products(call, {sums, kSumColumns, count * g_.width.out, channels},
                                   reinterpret_cast<const int32_t*>(chunk + g_.taps() * kSumColumns),
                                   line * g_.width.out, c);
    }
  }

  const LinearGeometry linear_;
  const WindowGeometry& g_ = linear_.g;
  const Requantizer requantizer_;
  const int64_t channels_ = g_.out_channels, planes_ = g_.batch * g_.depth.out;
  const int64_t line_bytes_ = span_of(g_.width, round_up(g_.width.out, simd::kBytePixels)) * channels_;
  const int64_t step_lines_ = std::max<int64_t>(kStepPixels / g_.width.out, 1);
  const int64_t chunk_floats_ = (g_.taps() + 1) * kSumColumns;
  simd::DepthwiseSums function_ = nullptr;
  Shape runs_;
  int64_t input_step_ = 0, bands_ = 1, plane_bytes_ = 0;
  WorkspaceLayout workspace_;
  PackedOperand filter_;
  WorkspaceLayout::Part<uint8_t> padded_;
  WorkspaceLayout::Part<int32_t> sums_;
};

}  // namespace

Algorithms quantized_depthwise_algorithms() {
  return {{"QuantizedConvBias", "depthwise", create_if_supported<QuantizedDepthwise>}};
}

}  // namespace graven::dnn::cpu
