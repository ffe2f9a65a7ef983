// Quantised 3x3 convolution with 16 products for every 2x2 pixels, in place of 36. Without VNNI products take
// 16-bit values anyway, and those hold the transformed bytes exactly.
#include <algorithm>
#include <array>

#include "dnn/cpu/packed_operand.h"
#include "dnn/cpu/quantized/family.h"
#include "dnn/cpu/quantized/gemm_simd.h"
#include "dnn/cpu/quantized/requantizer.h"
#include "dnn/cpu/quantized/winograd_simd.h"

namespace graven::dnn::cpu {
namespace {

using simd::kIntegerPoints;

// With more, four times a sum might not fit in 32 bits.
constexpr int64_t kMostChannels = INT32_MAX / (4 * 9 * 255 * 128);
// A task takes about so many tiles, whose products then stay in the first-level cache.
constexpr int64_t kBlockTiles = 32;

// Twice the points of three taps.
std::array<int, 4> weight_points(int a, int b, int c) {
  return {2 * a, a + b + c, a - b + c, 2 * c};
}

class QuantizedWinograd final : public Kernel {
 public:
  static bool supports(const Problem& problem) {
    const WindowGeometry g = linear_geometry(problem).g;
    const auto fits = [](const WindowAxis& axis) {
      return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1;
    };
    return problem.inputs[0].rank() == 4 && problem.inputs[0].count() > 0 && g.channels_last &&
           g.groups == 1 && fits(g.height) && fits(g.width) &&
           g.in_channels % simd::kTransformedChannels == 0 && g.in_channels <= kMostChannels;
  }

  explicit QuantizedWinograd(const Problem& problem)
      : linear_(linear_geometry(problem)), requantizer_(problem) {
    const int threads = threads_of(problem);
    column_blocks_ =
        threads == 1
            ? 1
            : std::min(panels_, ceil_div(int64_t{4} * threads, g_.batch * blocks_down_ * blocks_across_));
    const auto pack = [this](const int8_t* w, int64_t index, int32_t* packed) {
      pack_panel(w, index, packed + index * panel_words_);
    };
    const std::string layout = fmt::format("integer winograd {} {}", width_, linear_.flipped);
    filter_ = {problem, kWeightInput, layout, panels_ * panel_words_, panels_, pack, workspace_};
    points_ = workspace_.add<int32_t>(kIntegerPoints * point_stride_, threads);
    products_ = workspace_.add<int32_t>(kIntegerPoints * product_stride_, threads);
    sums_ = workspace_.add<int32_t>(4 * kBlockTiles * width_, threads);
  }

  int64_t workspace_bytes() const override { return workspace_.bytes(); }
  bool may_overwrite(size_t input) const override { return requantizer_.may_overwrite(input); }
  void prepare(Weights& weights, Stream& stream) override { filter_.prepare(weights, stream); }

  void run(const Call& call) override {
    const auto* packed = filter_.get<int32_t>(call);
    pool_of(call.stream)
        .for_each(g_.batch * blocks_down_ * blocks_across_ * column_blocks_, [&](int64_t task, int thread) {
          const int64_t index = task / column_blocks_;
          const Block block{index / blocks_across_ / blocks_down_,
                            part_of(tiles_down_, blocks_down_, index / blocks_across_ % blocks_down_),
                            part_of(tiles_across_, blocks_across_, index % blocks_across_)};
          transform_input(call, block, thread);
          const Range panels = part_of(panels_, column_blocks_, task % column_blocks_);
          for (int64_t panel = panels.begin; panel < panels.end; ++panel)
            compute_panel(call, block, packed, panel, thread);
        });
  }

 private:
  // Of tiles.
  struct Block {
    int64_t sample;
    Range down, across;
  };

  // A panel for each point, then the sums of the columns.
  void pack_panel(const int8_t* w, int64_t index, int32_t* panel) const {
    std::fill_n(panel, panel_words_, 0);
    for (int64_t column = 0; column < std::min(width_, g_.out_channels - index * width_); ++column) {
      std::array<const int8_t*, 9> taps{};
      for (int tap = 0; tap < 9; ++tap) taps[tap] = w + linear_.weight_at(0, index * width_ + column, tap);
      for (int64_t c = 0; c < g_.in_channels; ++c) {
        std::array<std::array<int, 4>, 3> rows{};
        for (size_t y = 0; y < 3; ++y)
          rows[y] = weight_points(taps[3 * y][c], taps[3 * y + 1][c], taps[3 * y + 2][c]);
        for (int x = 0; x < 4; ++x) {
          const std::array<int, 4> points = weight_points(rows[0][x], rows[1][x], rows[2][x]);
          for (int y = 0; y < 4; ++y)
            panel[((4 * y + x) * words_ + c / 2) * width_ + column] |= static_cast<uint16_t>(points[y])
                                                                       << c % 2 * 16;
          if (x == 1) panel[kIntegerPoints * words_ * width_ + column] += points[1];
        }
      }
    }
  }

  void transform_input(const Call& call, const Block& block, int thread) const {
    const uint8_t* image = call.in<uint8_t>(0) + block.sample * g_.in_pixels() * g_.in_channels;
    int32_t* points = points_.in(call, thread);
    for (int64_t down = block.down.begin; down < block.down.end; ++down) {
      for (int64_t across = block.across.begin; across < block.across.end; ++across, points += words_) {
        std::array<const uint8_t*, kIntegerPoints> pixels{};
        for (int i = 0; i < kIntegerPoints; ++i) {
          const int64_t y = g_.height.source(2 * down, i / 4);
          const int64_t x = g_.width.source(2 * across, i % 4);
          pixels[i] = g_.height.inside(y) && g_.width.inside(x)
                          ? image + (y * g_.width.in + x) * g_.in_channels
                          : padding_.data();
        }
        transforms_.transform_input(pixels.data(), g_.in_channels, requantizer_.x_flip(),
                                    reinterpret_cast<int16_t*>(points), 2 * point_stride_);
      }
    }
  }

  void compute_panel(const Call& call, const Block& block, const int32_t* packed, int64_t index,
                     int thread) const {
    const int64_t columns = std::min(width_, g_.out_channels - index * width_);
    const int64_t across = block.across.size();
    int32_t* products = products_.in(call, thread);
    const int32_t* panel = packed + index * panel_words_;
    for (int point = 0; point < kIntegerPoints; ++point, panel += words_ * width_) {
      const bool is_last = point + 1 == kIntegerPoints && index + 1 == panels_;
      gemm_.multiply({points_.in(call, thread) + point * point_stride_, block.down.size() * across, words_,
                      panel, is_last ? packed : panel + words_ * width_, columns,
                      products + point * product_stride_});
    }
    int32_t* sums = sums_.in(call, thread);
    const int64_t left = 2 * block.across.begin;
    for (int64_t down = block.down.begin; down < block.down.end; ++down, products += across * width_) {
      transforms_.transform_output(products, product_stride_, across, width_, sums, 2 * across * width_);
      for (int64_t y = 2 * down; y < std::min(2 * down + 2, g_.height.out); ++y) {
        const int64_t pixel = (block.sample * g_.height.out + y) * g_.width.out + left;
        requantizer_.finish_products(
            call,
            {sums + y % 2 * 2 * across * width_, width_, std::min(2 * across, g_.width.out - left), columns},
            panel, pixel, index * width_);
      }
    }
  }

  const LinearGeometry linear_;
  const WindowGeometry& g_ = linear_.g;
  const Requantizer requantizer_;
  const simd::IntegerGemmKernels& gemm_ = *simd::integer_gemm_kernels(simd::IntegerMethod::Widened);
  const simd::IntegerWinogradKernels& transforms_ = simd::integer_winograd_kernels();
  const int64_t width_ = gemm_.panel_width, panels_ = ceil_div(g_.out_channels, width_);
  const int64_t words_ = g_.in_channels / 2, panel_words_ = (kIntegerPoints * words_ + 1) * width_;
  const int64_t tiles_down_ = ceil_div(g_.height.out, 2), tiles_across_ = ceil_div(g_.width.out, 2);
  const int64_t blocks_across_ = ceil_div(tiles_across_, kBlockTiles);
  const int64_t blocks_down_ = ceil_div(tiles_down_, kBlockTiles / ceil_div(tiles_across_, blocks_across_));
  // A little more than they need, so that the points fall in different sets of the cache.
  const int64_t point_stride_ = kBlockTiles * words_ + 16, product_stride_ = kBlockTiles * width_ + 16;
  const std::vector<uint8_t> padding_ = std::vector<uint8_t>(g_.in_channels, requantizer_.steps.x.zero_point);
  int64_t column_blocks_ = 1;
  WorkspaceLayout workspace_;
  PackedOperand filter_;
  WorkspaceLayout::Part<int32_t> points_, products_, sums_;
};

}  // namespace

Algorithms quantized_winograd_algorithms() {
  return {{"QuantizedConvBias", "winograd", create_if_supported<QuantizedWinograd>}};
}

}  // namespace graven::dnn::cpu
