#include "dnn/cpu/depthwise.h"

#include <bit>

#include "dnn/cpu/processor.h"
#include "dnn/cpu/simd/gemm.h"

namespace graven::dnn::cpu {

using simd::kDepthwiseCells;

bool DepthwiseConvolution::supports(const Problem& problem) {
  if (!ConvolutionKernel::supports(problem)) return false;
  const WindowGeometry g = convolution_geometry(problem);
  return g.groups > 1 && g.group_inputs() == g.group_outputs() &&
         std::has_single_bit(static_cast<uint64_t>(g.group_inputs())) && problem.inputs[0].rank() <= 4;
}

DepthwiseConvolution::DepthwiseConvolution(const Problem& problem)
    : ConvolutionKernel(problem),
      exceeds_cache_(problem.inputs[0].bytes() > 2 * cache_sizes().level2),
      lanes_(simd::gemm_kernels().lanes),
      zeros_(g.in_channels) {
  if (g.width.dilation == 1)
    function_ = simd::depthwise_function(g.width.taps, g.width.stride, g.group_inputs());
  if (function_ != nullptr) {
    columns_ = all_axes((kDepthwiseCells - 1) * g.width.stride + g.width.taps);
  } else {
    function_ = simd::depthwise_function(1, 1, g.group_inputs());
    rows_per_filter_row_ = g.width.taps;
    for (int64_t tap = 0; tap < g.width.taps; ++tap) {
      for (int64_t i = 0; i < kDepthwiseCells; ++i)
        columns_.push_back(i * g.width.stride + tap * g.width.dilation);
    }
  }
  const int64_t members = g.group_inputs();
  const int64_t row_taps = g.width.taps / rows_per_filter_row_;
  const auto pack = [=, this](const float* w, int64_t vector, float* packed) {
    packed += vector * g.taps() * members * lanes_;
    for (int64_t row = 0; row < g.taps(); row += row_taps) {
      for (int64_t member = 0; member < members; ++member) {
        for (int64_t tap = row; tap < row + row_taps; ++tap) {
          for (int64_t c = vector * lanes_; c < (vector + 1) * lanes_; ++c)
            *packed++ = c < g.in_channels ? w[(c * g.taps() + tap) * members + member] : 0;
        }
      }
    }
  };
  const int64_t vectors = ceil_div(g.in_channels, lanes_);
  const std::string layout = fmt::format("depthwise {} {}", lanes_, members > 1 ? row_taps : 1);
  filter = {problem, 1, layout, vectors * lanes_ * g.taps() * members, vectors, pack, workspace};
  table_ = workspace.add<const float*>(g.height.taps * std::ssize(columns_), threads);
}

// Wider groups fill the GEMM's tiles, and gain from Winograd.
bool DepthwiseConvolution::recommended() const {
  return g.group_inputs() == 1 ||
         (g.group_inputs() <= lanes_ && g.taps() > 1 && 2 * g.width.out > kDepthwiseCells);
}

void DepthwiseConvolution::run(const Call& call) {
  const float* w = filter.get(call);
  const int64_t line_floats = g.width.out * g.out_channels;
  pool_of(call.stream)
      .for_ranges(g.batch * g.height.out, line_floats * g.taps() * g.group_inputs() / lanes_,
                  [&](Range lines, int thread) {
                    const FlushDenormals flush;
                    for (int64_t line = lines.begin; line < lines.end; ++line) {
                      compute_line(call, thread, w, line, image_of(call, line),
                                   call.out<float>() + line * line_floats);
                    }
                  });
}

DepthwiseConvolution::Lines DepthwiseConvolution::image_of(const Call& call, int64_t line) const {
  return {call.in<float>(0) + line / g.height.out * g.in_cells() * g.in_channels, g.height.in};
}

void DepthwiseConvolution::compute_line(const Call& call, int thread, const float* w, int64_t line,
                                        Lines input, float* out) const {
  const int64_t channels = g.in_channels;
  const int64_t y = line % g.height.out;
  // Filter rows that lie in the padding are left out.
  const Range taps = taps_inside(g.height, y);
  // The lines that the output line above did not read.
  const Range fresh{std::max(taps.begin, taps.end - g.height.stride), taps.end};
  const float** table = table_.in(call, thread);
  const float* addend = epilogue.addend(call);
  simd::DepthwiseGroup group{.inputs = table,
                             .filter_rows = taps.size() * rows_per_filter_row_,
                             .weights = w + taps.begin * g.width.taps * g.group_inputs() * lanes_,
                             .weight_stride = g.taps() * g.group_inputs(),
                             .channels = channels,
                             .group_channels = g.group_inputs(),
                             .bias = epilogue.bias(call),
                             .low = epilogue.activation().low,
                             .high = epilogue.activation().high};
  bool was_inside = false;
  for (int64_t x = 0; x < g.width.out; x += kDepthwiseCells) {
    const int64_t left = g.width.source(x, 0);
    const bool is_inside = left >= 0 && left + columns_.back() < g.width.in;
    // Away from the borders, one table serves the whole line.
    group.shift = is_inside && was_inside ? group.shift + kDepthwiseCells * g.width.stride * channels : 0;
    if (group.shift == 0) fill_table(input, y, taps, left, table);
    was_inside = is_inside;
    if (exceeds_cache_ && input.count == g.height.in) fetch_ahead(input, y, fresh, x + kDepthwiseCells);
    group.cells = std::min<int64_t>(kDepthwiseCells, g.width.out - x);
    group.addend = addend != nullptr ? addend + (line * g.width.out + x) * channels : nullptr;
    group.out = out + x * channels;
    function_(group);
    epilogue.activation().finish(group.out, group.cells * channels);
  }
}

const float* DepthwiseConvolution::line_at(Lines input, int64_t y, int64_t tap) const {
  return input.first + g.height.source(y, tap) % input.count * g.width.in * g.in_channels;
}

void DepthwiseConvolution::fill_table(Lines input, int64_t y, Range taps, int64_t left,
                                      const float** table) const {
  const int64_t channels = g.in_channels;
  const auto width = static_cast<uint64_t>(g.width.in);
  const float* zeros = zeros_.data();
  for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
    const float* line = line_at(input, y, tap);
    for (int64_t column : columns_) {
      *table++ = static_cast<uint64_t>(left + column) < width ? line + (left + column) * channels : zeros;
    }
  }
}

// The processor does not foresee the cells of the next group, since a group reads them across, not along.
void DepthwiseConvolution::fetch_ahead(Lines input, int64_t y, Range taps, int64_t x) const {
  const int64_t begin = std::max<int64_t>(g.width.source(x, g.width.taps - 1), 0);
  const int64_t end = std::min(begin + kDepthwiseCells * g.width.stride, g.width.in);
  for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
    const float* line = line_at(input, y, tap);
    for (int64_t i = begin * g.in_channels; i < end * g.in_channels; i += 16)
      __builtin_prefetch(line + i, 0, 2);
  }
}

Algorithms depthwise_algorithms() {
  return convolution_rows("depthwise", create_if_supported<DepthwiseConvolution>);
}

}  // namespace graven::dnn::cpu
