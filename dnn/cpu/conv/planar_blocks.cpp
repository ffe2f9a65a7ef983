#include "dnn/cpu/conv/planar_blocks.h"

#include <algorithm>

#include "dnn/cpu/loops/box.h"
#include "dnn/cpu/processor.h"
#include "dnn/cpu/thread_pool.h"

namespace graven::dnn::cpu {
namespace {

constexpr int64_t kLeastColumns = 96, kMostColumns = 1536, kColumnUnit = 16;
constexpr int64_t kMostLines = 32;

// How far a window reads beyond its first tap.
int64_t reach_of(const WindowAxis& axis) {
  return (axis.taps - 1) * axis.dilation;
}

bool reads_padding(const WindowAxis& axis) {
  return !axis.inside(axis.source(0, 0)) || !axis.inside(axis.source(axis.out - 1, axis.taps - 1));
}

// It may also clear some of the elements between the two ends, since stores of a fixed size need no call.
void clear_ends(float* line, int64_t count, Range inside) {
  constexpr int64_t kFew = 4;
  if (count >= kFew && inside.begin <= kFew && count - inside.end <= kFew) {
    std::fill_n(line, kFew, 0.0F);
    std::fill_n(line + count - kFew, kFew, 0.0F);
  } else {
    std::fill_n(line, inside.begin, 0.0F);
    std::fill(line + inside.end, line + count, 0.0F);
  }
}

}  // namespace

PlanarBlocks::PlanarBlocks(const WindowGeometry& window, int threads)
    : g_(window), strides_(g_.in_strides()) {
  // So that the threads get equal shares, where the other axes have too few blocks for that.
  const auto evened = [&](int64_t blocks, int64_t others, int64_t most) {
    return std::min(round_up(blocks, ceil_div(threads, others)), most);
  };
  // The pixels of one plane that fit the cache, and then as many lines of positions as the window has taps.
  const int64_t room =
      cache_sizes().level2 / 2 / int64_t{sizeof(float)} / (g_.group_inputs() * g_.depth.taps);
  const int64_t fitting_columns = room / (2 * reach_of(g_.height) + 1) / g_.width.stride;
  column_blocks_ = ceil_div(g_.width.out, std::clamp(fitting_columns, kLeastColumns, kMostColumns));
  if (g_.height.out == 1)
    column_blocks_ =
        evened(column_blocks_, g_.batch * g_.groups * g_.depth.out, ceil_div(g_.width.out, kColumnUnit));
  columns_ = part_of(g_.width.out, column_blocks_, 0, kColumnUnit).size();
  phase_stride_ = columns_ + reach_of(g_.width) / g_.width.stride;
  line_stride_ = std::min(g_.width.stride, reach_of(g_.width) + 1) * phase_stride_;

  const int64_t fitting_lines = (room / line_stride_ - reach_of(g_.height)) / g_.height.stride;
  const int64_t other_blocks = g_.batch * g_.groups * g_.depth.out * column_blocks_;
  line_blocks_ = ceil_div(g_.height.out, std::clamp<int64_t>(fitting_lines, 1, kMostLines));
  line_blocks_ = evened(line_blocks_, other_blocks, g_.height.out);
  plane_stride_ = ((most_lines() - 1) * g_.height.stride + reach_of(g_.height) + 1) * line_stride_;
  // An odd number of cache lines spreads the channels over the cache's sets.
  channel_stride_ = round_up(g_.depth.taps * plane_stride_, kColumnUnit) | kColumnUnit;

  reads_in_place_ = strides_.pixel == 1 && g_.width.stride == 1 && !reads_padding(g_.depth) &&
                    !reads_padding(g_.height) && !reads_padding(g_.width);
  if (!reads_in_place_) return;
  line_stride_ = g_.width.in;
  plane_stride_ = g_.depth.dilation * g_.height.in * g_.width.in;
  channel_stride_ = strides_.channel;
}

PlanarBlocks::Block PlanarBlocks::operator[](int64_t index) const {
  const int64_t plane = index / column_blocks_ / line_blocks_;
  return {.sample = plane / g_.depth.out / g_.groups,
          .group = plane / g_.depth.out % g_.groups,
          .plane = plane % g_.depth.out,
          .lines = part_of(g_.height.out, line_blocks_, index / column_blocks_ % line_blocks_),
          .columns = part_of(g_.width.out, column_blocks_, index % column_blocks_, kColumnUnit)};
}

int64_t PlanarBlocks::offset_of(const std::array<int64_t, 3>& tap, int64_t channel) const {
  const int64_t column = tap[2] * g_.width.dilation;
  return channel * channel_stride_ + tap[0] * plane_stride_ + tap[1] * g_.height.dilation * line_stride_ +
         column % g_.width.stride * phase_stride_ + column / g_.width.stride;
}

const float* PlanarBlocks::copy(const float* image, const Block& block, float* to) const {
  image += block.sample * strides_.sample + block.group * g_.group_inputs() * strides_.channel;
  const int64_t top = g_.height.source(block.lines.begin, 0);
  if (reads_in_place_) {
    return image + (g_.depth.source(block.plane, 0) * g_.height.in + top) * g_.width.in +
           g_.width.source(block.columns.begin, 0);
  }
  const Range lines{top, g_.height.source(block.lines.end - 1, g_.height.taps - 1) + 1};
  for (int64_t tap = 0; tap < g_.depth.taps; ++tap) {
    const int64_t z = g_.depth.source(block.plane, tap);
    copy_plane(g_.depth.inside(z) ? image + z * g_.height.in * g_.width.in * strides_.pixel : nullptr, lines,
               block.columns, to + tap * plane_stride_);
  }
  return to;
}

// `plane` is null in the padding, into which the lines may reach too.
void PlanarBlocks::copy_plane(const float* plane, Range lines, Range columns, float* to) const {
  const int64_t channels = g_.group_inputs();
  const int64_t count = columns.size() + reach_of(g_.width) / g_.width.stride;
  const Range rows =
      plane != nullptr ? taps_inside({.in = g_.height.in, .taps = lines.size(), .pad_begin = -lines.begin}, 0)
                       : Range{};
  int64_t left = g_.width.source(columns.begin, 0);
  for (const float* const end = to + line_stride_; to != end; to += phase_stride_, ++left) {
    // The pixels of this phase, as the taps of one window.
    const WindowAxis phase{.in = g_.width.in, .taps = count, .dilation = g_.width.stride, .pad_begin = -left};
    const Range inside = taps_inside(phase, 0);
    for (int64_t row = 0; row < lines.size(); ++row) {
      const Range copied = row >= rows.begin && row < rows.end ? inside : Range{};
      for (int64_t c = 0; c < channels && copied.size() < count; ++c)
        clear_ends(to + c * channel_stride_ + row * line_stride_, count, copied);
    }
    if (inside.size() == 0 || rows.size() == 0) continue;
    const int64_t first_pixel = (lines.begin + rows.begin) * g_.width.in + phase.source(0, inside.begin);
    copy_box({inside.size(), rows.size(), channels, 1}, sizeof(float),
             {reinterpret_cast<const std::byte*>(plane + first_pixel * strides_.pixel),
              {g_.width.stride * strides_.pixel, g_.width.in * strides_.pixel, strides_.channel}},
             {reinterpret_cast<std::byte*>(to + rows.begin * line_stride_ + inside.begin),
              {1, line_stride_, channel_stride_}});
  }
}

}  // namespace graven::dnn::cpu
