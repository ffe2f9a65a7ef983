#include "dnn/cpu/simd/depthwise.h"

#include "dnn/cpu/convolution_kernel.h"
#include "dnn/cpu/processor.h"
#include "dnn/cpu/simd/gemm.h"

namespace graven::dnn::cpu {
namespace {

using simd::kDepthwiseCells;

class DepthwiseConvolution final : public ConvolutionKernel {
 public:
  static bool supports(const Problem& problem) {
    if (!ConvolutionKernel::supports(problem)) return false;
    const WindowGeometry g = convolution_geometry(problem);
    return g.groups > 1 && g.group_inputs() == 1 && g.group_outputs() == 1 && g.depth.in == 1 &&
           g.depth.taps == 1 && g.depth.out == 1 && g.depth.pad_begin == 0;
  }

  explicit DepthwiseConvolution(const Problem& problem) : ConvolutionKernel(problem), zeros_(g.in_channels) {
    if (g.width.dilation == 1) function_ = simd::depthwise_function(g.width.taps, g.width.stride);
    if (function_ != nullptr) {
      for (int64_t i = 0; i < (kDepthwiseCells - 1) * g.width.stride + g.width.taps; ++i)
        columns_.push_back(i);
    } else {
      function_ = simd::depthwise_function(1, 1);
      rows_per_filter_row_ = g.width.taps;
      for (int64_t tap = 0; tap < g.width.taps; ++tap) {
        for (int64_t i = 0; i < kDepthwiseCells; ++i)
          columns_.push_back(i * g.width.stride + tap * g.width.dilation);
      }
    }
    const auto pack = [this](const float* w, int64_t vector, float* packed) {
      for (int64_t tap = 0; tap < g.taps(); ++tap) {
        for (int64_t lane = 0, c = vector * lanes_; lane < lanes_; ++lane, ++c) {
          packed[(vector * g.taps() + tap) * lanes_ + lane] = c < g.in_channels ? w[c * g.taps() + tap] : 0;
        }
      }
    };
    const int64_t vectors = ceil_div(g.in_channels, lanes_);
    filter = {problem, 1,        fmt::format("depthwise {}", lanes_), vectors * lanes_ * g.taps(), vectors,
              pack,    workspace};
    table_ = workspace.add<const float*>(g.height.taps * std::ssize(columns_), threads);
  }

  void run(const Call& call) override {
    const float* w = filter.get(call);
    const int64_t row_cost = g.width.out * g.in_channels * g.taps() / lanes_;
    pool_of(call.stream).for_ranges(g.batch * g.height.out, row_cost, [&](Range rows, int thread) {
      const FlushDenormals flush;
      for (int64_t row = rows.begin; row < rows.end; ++row)
        convolve_row(call, w, row, table_.in(call, thread));
    });
  }

 private:
  void convolve_row(const Call& call, const float* w, int64_t row, const float** table) const {
    const int64_t channels = g.in_channels;
    const int64_t y = row % g.height.out;
    // Filter rows that lie in the padding are left out.
    const Range taps{g.height.taps_below(y, 0), g.height.taps_below(y, g.height.in)};
    const float* image = call.in<float>(0) + row / g.height.out * g.in_cells() * channels;
    const float* addend = epilogue.addend(call);
    simd::DepthwiseGroup group{.inputs = table,
                               .filter_rows = taps.size() * rows_per_filter_row_,
                               .weights = w + taps.begin * g.width.taps * lanes_,
                               .weight_stride = g.taps(),
                               .channels = channels,
                               .bias = epilogue.bias(call),
                               .low = epilogue.activation.low,
                               .high = epilogue.activation.high};
    const int64_t step = kDepthwiseCells * g.width.stride * channels;
    // The rows that the output row above did not read are not yet in the cache.
    const Range fresh{std::max(taps.begin, taps.end - g.height.stride), taps.end};
    bool was_inside = false;
    for (int64_t x = 0; x < g.width.out; x += kDepthwiseCells) {
      const int64_t left = g.width.source(x, 0);
      const bool is_inside = left >= 0 && left + columns_.back() < g.width.in;
      // Away from the borders, one table serves the whole row.
      group.shift = is_inside && was_inside ? group.shift + step : 0;
      if (group.shift == 0) fill_table(image, y, taps, left, table);
      was_inside = is_inside;
      if (fetches_ahead_) fetch_ahead(image, y, fresh, x + kDepthwiseCells);
      const int64_t offset = (row * g.width.out + x) * channels;
      group.cells = std::min<int64_t>(kDepthwiseCells, g.width.out - x);
      group.addend = addend != nullptr ? addend + offset : nullptr;
      group.out = call.out<float>() + offset;
      function_(group);
      epilogue.activation.finish(group.out, group.cells * channels);
    }
  }

  void fill_table(const float* image, int64_t y, Range taps, int64_t left, const float** table) const {
    const int64_t channels = g.in_channels;
    const auto width = static_cast<uint64_t>(g.width.in);
    const float* zeros = zeros_.data();
    for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
      const float* line = image + g.height.source(y, tap) * g.width.in * channels;
      for (int64_t column : columns_) {
        *table++ = static_cast<uint64_t>(left + column) < width ? line + (left + column) * channels : zeros;
      }
    }
  }

  // The processor does not foresee the cells of the next group, since a group reads them across, not along.
  void fetch_ahead(const float* image, int64_t y, Range taps, int64_t x) const {
    const int64_t first = g.width.source(x, g.width.taps - 1);
    for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
      const int64_t begin = (g.height.source(y, tap) * g.width.in + first) * g.in_channels;
      const int64_t end =
          std::min(begin + kDepthwiseCells * g.width.stride * g.in_channels, g.in_cells() * g.in_channels);
      for (int64_t i = std::max<int64_t>(begin, 0); i < end; i += 16) __builtin_prefetch(image + i, 0, 2);
    }
  }

  const bool fetches_ahead_ = g.batch * g.in_cells() * g.in_channels * 4 > 2 * cache_sizes().level2;
  const int64_t lanes_ = simd::gemm_kernels().lanes;
  simd::DepthwiseFunction function_ = nullptr;
  int64_t rows_per_filter_row_ = 1;
  Shape columns_;  // The input columns that one filter row reads, from the group's first.
  std::vector<float> zeros_;
  WorkspaceLayout::Part<const float*> table_;
};

}  // namespace

Algorithms depthwise_algorithms() {
  return convolution_rows<DepthwiseConvolution>("depthwise");
}

}  // namespace graven::dnn::cpu
