// A window is pooled down its columns into padded lines, and then along those. Both passes take a line as one
// flat vector, however few its channels, and cost the window's height plus its width instead of their
// product.
#include "dnn/cpu/ops/separable_pooling.h"

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/loops/copy_rows.h"
#include "dnn/cpu/loops/primitives.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/ops/pooling_simd.h"
#include "dnn/geometry.h"
#include "schema/pooling.h"

namespace graven::dnn::cpu {
namespace {

using schema::PoolingMode;

// A reduction of rows adds up more with a larger rounding error.
constexpr int64_t kMostSummedTaps = 4096;

class SeparablePooling final : public Kernel {
 public:
  SeparablePooling(const Problem& problem, const WindowGeometry& g, simd::PoolLines pool_lines)
      : g_(g),
        mode_(problem.param.as<schema::PoolingParam>().mode),
        dtype_(problem.inputs[0].dtype),
        pool_lines_(pool_lines),
        // In NCHW each plane is an image with one channel.
        images_(g.batch * (g.channels_last ? 1 : g.in_channels)),
        pixel_(size_of(dtype_) * (g.channels_last ? g.in_channels : 1)),
        reach_((g.width.taps - 1) * g.width.dilation + 1) {
    constexpr int64_t kTileBytes = 12 << 10, kLeastReaches = 4;
    const int64_t sources = std::max(kTileBytes / pixel_, kLeastReaches * reach_);
    columns_ = ceil_div(g.width.out, ceil_div(g.width.out, ceil_div(sources, g.width.stride)));
    const int64_t pitch = element_count(Shape{sources_of(columns_), pixel_});
    rows_ = std::clamp<int64_t>(kTileBytes / pitch, 1, g.height.out);
    const int threads = threads_of(problem);
    lines_ = workspace_.add<std::byte>(rows_ * pitch, threads);
    if (decimates() || shortens() || reduce_windows_ != nullptr)
      pooled_ = workspace_.add<std::byte>(rows_ * pitch + pixel_, threads);
    const int64_t most_rows = std::min(g.depth.taps, g.depth.in) * std::min(g.height.taps, g.height.in);
    offsets_ = workspace_.add<int64_t>(std::max(most_rows, g.width.taps), threads);
  }

  int64_t workspace_bytes() const override { return workspace_.bytes(); }

  void run(const Call& call) override {
    const int64_t bands = ceil_div(g_.height.out, rows_);
    const int64_t segments = ceil_div(g_.width.out, columns_);
    const int64_t cycles = rows_ * sources_of(columns_) * pixel_ / 16 * (g_.depth.taps * g_.height.taps + 2);
    pool_of(call.stream)
        .for_ranges(images_ * g_.depth.out * bands * segments, cycles, [&](Range tiles, int thread) {
          for (int64_t index = tiles.begin; index < tiles.end; ++index) {
            const int64_t x = index % segments * columns_;
            const int64_t y = index / segments % bands * rows_;
            const Range columns{x, std::min(x + columns_, g_.width.out)};
            const Tile tile{index / segments / bands,
                            {y, std::min(y + rows_, g_.height.out)},
                            columns,
                            sources_of(columns.size()) * pixel_,
                            lines_.in(call, thread),
                            offsets_.in(call, thread)};
            pool_down(tile, call.in<std::byte>(0));
            pool_across(tile, pooled_.in(call, thread), call.out<std::byte>());
          }
        });
  }

 private:
  // Of the output.
  struct Tile {
    int64_t plane;  // Counts the planes of all images.
    Range rows, columns;
    int64_t pitch;  // Of the lines, which hold all that the columns read, padding included.
    std::byte* lines;
    int64_t* offsets;
  };

  int64_t sources_of(int64_t columns) const { return (columns - 1) * g_.width.stride + reach_; }

  // Windows of single elements that lie far apart are each a row to reduce. Null for any others.
  RowReduction window_reduction() const {
    constexpr int64_t kLeastStride = 8, kMostOverlap = 16;
    const WindowAxis& axis = g_.width;
    if (pixel_ != size_of(dtype_) || axis.dilation != 1 || std::min(axis.stride, axis.taps) < kLeastStride ||
        axis.taps > kMostOverlap * axis.stride || (mode_ != PoolingMode::Max && axis.taps > kMostSummedTaps))
      return nullptr;
    return simd::row_reduction(mode_ == PoolingMode::Max ? ElemwiseMode::Max : ElemwiseMode::Add, dtype_);
  }

  // A pixel that is too narrow for a vector is pooled at every position, and then only some are kept.
  bool decimates() const {
    constexpr int64_t kNarrowestVector = 16, kLongestStep = 64;
    return reduce_windows_ == nullptr && g_.width.stride > 1 && pixel_ < kNarrowestVector &&
           g_.width.stride <= kLongestStep / pixel_;
  }

  bool shortens() const {
    return mode_ == PoolingMode::Max && reduce_windows_ == nullptr &&
           (decimates() || g_.width.taps > 4 * g_.width.stride);
  }

  // What a mean divides by, along one axis.
  int64_t terms(const WindowAxis& axis, int64_t pixel) const {
    return mode_ == PoolingMode::Average ? axis.taps_below(pixel, axis.in + axis.pad_end)
                                         : taps_inside(axis, pixel).size();
  }

  static bool is_interior(const WindowAxis& axis, int64_t pixel) {
    return axis.source(pixel, 0) >= 0 && axis.source(pixel, axis.taps - 1) < axis.in;
  }

  void pool_down(const Tile& tile, const std::byte* x) const {
    const int64_t left = g_.width.source(tile.columns.begin, 0);
    const Range sources{std::max<int64_t>(left, 0),
                        std::min(left + sources_of(tile.columns.size()), g_.width.in)};
    const Range inside{(sources.begin - left) * pixel_, (sources.end - left) * pixel_};
    for (const Range padding : {Range{0, inside.begin}, Range{inside.end, tile.pitch}}) {
      if (padding.size() > 0)
        pool_lines_(
            {nullptr, {}, tile.lines + padding.begin, padding.size(), tile.rows.size(), 0, tile.pitch});
    }
    const int64_t line = g_.width.in * pixel_;
    const int64_t z = tile.plane % g_.depth.out;
    const std::byte* image = x + tile.plane / g_.depth.out * g_.in_pixels() * pixel_ + sources.begin * pixel_;
    const Range deep = taps_inside(g_.depth, z);
    for (int64_t y = tile.rows.begin, rows = 0; y < tile.rows.end; y += rows) {
      // Rows whose windows lie within the image differ only in where they start.
      rows = 1;
      while (y + rows < tile.rows.end && is_interior(g_.height, y) && is_interior(g_.height, y + rows))
        ++rows;
      const Range down = taps_inside(g_.height, y);
      int64_t* next = tile.offsets;
      for (int64_t a = deep.begin; a < deep.end; ++a) {
        for (int64_t b = down.begin; b < down.end; ++b)
          *next++ = (g_.depth.source(z, a) * g_.height.in + g_.height.source(y, b)) * line;
      }
      pool_lines_({image,
                   {tile.offsets, next},
                   tile.lines + (y - tile.rows.begin) * tile.pitch + inside.begin,
                   inside.size(),
                   rows,
                   rows > 1 ? g_.height.stride * line : 0,
                   tile.pitch,
                   1 / static_cast<double>(terms(g_.depth, z) * terms(g_.height, y))});
    }
  }

  // The maximum of a long window is that of a few shorter ones, which may overlap. Each pass replaces the
  // lines by the maxima of windows four times as long. Gives the taps that are left.
  std::span<int64_t> shorten_window(Tile& tile, std::byte*& spare) const {
    const int64_t tap_bytes = g_.width.dilation * pixel_;
    int64_t covered = 1;
    for (; shortens() && g_.width.taps > 6 * covered; covered *= 4) {
      const int64_t step = covered * tap_bytes;
      const int64_t offsets[] = {0, step, 2 * step, 3 * step};
      const int64_t bytes = tile.rows.size() * tile.pitch - (4 * covered - 1) * tap_bytes;
      pool_lines_({tile.lines, offsets, spare, bytes});
      std::swap(tile.lines, spare);
    }
    const std::span taps(tile.offsets, ceil_div(g_.width.taps, covered));
    for (int64_t tap = 0; tap < std::ssize(taps); ++tap)
      taps[tap] = std::min(tap * covered, g_.width.taps - covered) * tap_bytes;
    return taps;
  }

  void pool_across(Tile tile, std::byte* pooled, std::byte* y) const {
    const std::span<const int64_t> taps = shorten_window(tile, pooled);
    const double scale = 1 / static_cast<double>(g_.width.taps);
    const int64_t line = g_.width.out * pixel_;
    const int64_t rows = tile.rows.size();
    const int64_t columns = tile.columns.size();
    const int64_t step = columns > 1 ? g_.width.stride * pixel_ : pixel_;
    std::byte* out = y + (tile.plane * g_.height.out + tile.rows.begin) * line + tile.columns.begin * pixel_;
    if (reduce_windows_ != nullptr) {
      // Sums wait in `pooled` for their scale.
      const bool is_mean = mode_ != PoolingMode::Max;
      for (int64_t row = 0; row < rows; ++row)
        reduce_windows_({tile.lines + row * tile.pitch, columns, g_.width.taps, g_.width.stride,
                         is_mean ? pooled + row * tile.pitch : out + row * line});
      const int64_t itself[] = {0};
      if (is_mean) pool_lines_({pooled, itself, out, columns * pixel_, rows, tile.pitch, line, scale});
    } else if (step == pixel_) {
      pool_lines_({tile.lines, taps, out, columns * pixel_, rows, tile.pitch, line, scale});
    } else if (decimates()) {
      pool_lines_({tile.lines, taps, pooled, rows * tile.pitch - (reach_ - 1) * pixel_, 1, 0, 0, scale});
      if (pixel_ == sizeof(float) && step == 2 * pixel_) {
        keep_even_({pooled, {}, out, columns * pixel_, rows, tile.pitch, line});
      } else {
        for (int64_t row = 0; row < rows; ++row)
          copy_rows(pooled + row * tile.pitch, step, out + row * line, pixel_, columns, pixel_);
      }
    } else {
      for (int64_t row = 0; row < rows; ++row)
        pool_lines_(
            {tile.lines + row * tile.pitch, taps, out + row * line, pixel_, columns, step, pixel_, scale});
    }
    if (mode_ == PoolingMode::Max) return;
    dtype_ == DType::Float32 ? correct_ends<float>(tile, out) : correct_ends<double>(tile, out);
  }

  // Means near the ends of a line have fewer terms than they were divided by.
  template <class T>
  void correct_ends(const Tile& tile, std::byte* out) const {
    const int64_t channels = pixel_ / int64_t{sizeof(T)};
    const auto correct = [&](int64_t column) {
      const int64_t count = terms(g_.width, column);
      if (count == g_.width.taps) return false;
      const T factor = static_cast<T>(g_.width.taps) / static_cast<T>(count);
      T* pixel = reinterpret_cast<T*>(out) + (column - tile.columns.begin) * channels;
      for (int64_t row = 0; row < tile.rows.size(); ++row, pixel += g_.width.out * channels) {
        for (int64_t c = 0; c < channels; ++c) pixel[c] *= factor;
      }
      return true;
    };
    Range rest = tile.columns;
    while (rest.size() > 0 && correct(rest.begin)) ++rest.begin;
    while (rest.size() > 0 && correct(rest.end - 1)) --rest.end;
  }

  WindowGeometry g_;
  PoolingMode mode_;
  DType dtype_;
  simd::PoolLines pool_lines_, keep_even_ = simd::keep_even_function();
  int64_t images_, pixel_;  // In bytes.
  int64_t reach_;           // Of a window along a line, in pixels.
  RowReduction reduce_windows_ = window_reduction();
  int64_t rows_, columns_;  // Of a whole tile.
  WorkspaceLayout workspace_;
  WorkspaceLayout::Part<std::byte> lines_, pooled_;
  WorkspaceLayout::Part<int64_t> offsets_;
};

}  // namespace

KernelPtr separable_pooling(const Problem& problem, const WindowGeometry& g) {
  // The padding of a line takes memory, so it may not dwarf the line.
  constexpr int64_t kMostPadding = 4096;
  const simd::PoolLines pool_lines = simd::pool_lines_function(
      problem.inputs[0].dtype, problem.param.as<schema::PoolingParam>().mode == PoolingMode::Max);
  if (pool_lines == nullptr || problem.inputs[0].count() == 0 || !every_window_meets_image(g) ||
      (g.width.taps - 1) * g.width.dilation > 2 * g.width.in + kMostPadding)
    return nullptr;
  return std::make_unique<SeparablePooling>(problem, g, pool_lines);
}

Algorithms separable_pooling_algorithms() {
  return {{"Pooling", "vector",
           [](const Problem& problem) { return separable_pooling(problem, pooling_geometry(problem)); }}};
}

}  // namespace graven::dnn::cpu
