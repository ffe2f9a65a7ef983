// Convolution at stride 1 as a GEMM for each point of a transformed patch, which gives a tile of
// outputs.
#include "dnn/cpu/conv/winograd_tiles.h"
#include "dnn/cpu/processor.h"

namespace graven::dnn::cpu {
namespace {

class WinogradConvolution final : public TiledConvolution {
 public:
  template <int kPoints>
  static KernelPtr create(const Problem& problem) {
    return create_for(problem, kPoints, problem);
  }
  static std::unique_ptr<TiledConvolution> create_for(const Problem& problem, int points,
                                                      const Problem& given) {
    return supports(problem, points) ? std::make_unique<WinogradConvolution>(problem, points, given)
                                     : nullptr;
  }

  WinogradConvolution(const Problem& problem, int method_points, const Problem& given)
      : TiledConvolution(problem, method_points, given), gemm_({block_tiles_, band_outputs, band_inputs}, 1) {
    const std::string layout = fmt::format("winograd {} {} {}", method_points, gemm_.layout(), g.groups);
    const auto pack = [this](const float* w, int64_t panel, float* packed) { pack_panel(w, panel, packed); };
    filter = {problem, 1, layout, point_count * point_floats(), bands * gemm_.panel_count(), pack, workspace};
    const int copies = shares_blocks() ? 1 : threads;
    inputs_ = workspace.add<float>(point_count * point_stride(g.in_channels), copies);
    products_ = workspace.add<float>(point_count * point_stride(g.out_channels), copies);
  }

 private:
  void compute_tiles(const Call& call) override {
    ThreadPool& pool = pool_of(call.stream);
    const float* w = filter.get(call);
    if (!shares_blocks()) {
      return pool.for_each(blocks_, [&](int64_t index, int thread) {
        const Block block = block_at(call, index, thread);
        transform_inputs(call, block, {0, block.tiles.size()});
        multiply(w, block, {0, point_count});
        transform_outputs(call, block, {0, block.tiles.size()});
      });
    }
    for (int64_t index = 0; index < blocks_; ++index) {
      const Block block = block_at(call, index, 0);
      const int64_t tiles = block.tiles.size();
      pool.for_ranges(tiles, point_count * g.in_channels,
                      [&](Range part, int) { transform_inputs(call, block, part); });
      pool.for_ranges(point_count, point_floats(), [&](Range part, int) { multiply(w, block, part); });
      pool.for_ranges(tiles, point_count * g.out_channels,
                      [&](Range part, int) { transform_outputs(call, block, part); });
    }
  }

  // Tiles that go through the three steps together.
  struct Block {
    Range tiles;
    float* inputs;
    float* products;

    Range tiles_of(Range part) const { return {tiles.begin + part.begin, tiles.begin + part.end}; }
  };

  // Small enough to stay in the second-level cache, unless that would mean fetching the filter too often.
  int64_t choose_blocks() const {
    const int64_t tile_bytes = point_count * (g.in_channels + g.out_channels) * int64_t{sizeof(float)};
    const int64_t filter_bytes = point_count * band_inputs * g.out_channels * int64_t{sizeof(float)};
    const int64_t level2 = cache_sizes().level2;
    const int64_t least_tiles = (filter_bytes > 4 * level2 ? 10 : 3) * int64_t{simd::kTileRows};
    const int64_t blocks = ceil_div(tile_count, std::max(least_tiles, level2 * 3 / 5 / tile_bytes));
    // With blocks of their own, all threads read the whole filter. With shared ones, all the tiles' bytes
    // pass from core to core, and each costs as much as this many of the filter.
    constexpr int64_t kCrossingCost = 4;
    const bool gains_by_sharing = tile_count < threads * simd::kTileRows / 2 ||
                                  filter_bytes / tile_bytes * threads > kCrossingCost * tile_count;
    if (blocks < threads) return gains_by_sharing ? blocks : threads;
    return std::min(round_up(blocks, threads), ceil_div(tile_count, simd::kTileRows));
  }

  // With too few blocks to go round, the threads share each step of one block.
  bool shares_blocks() const { return blocks_ < threads; }
  Range tiles_of(int64_t block) const { return part_of(tile_count, blocks_, block); }

  // Of a tile in the transformed inputs and products, which start on whole vectors.
  int64_t tile_stride(int64_t channels) const { return round_up(channels, lanes); }
  // An odd number of cache lines, so that the points of a tile fall in different cache sets.
  int64_t point_stride(int64_t channels) const {
    return (ceil_div(block_tiles_ * tile_stride(channels), 16) | 1) * 16;
  }

  Block block_at(const Call& call, int64_t index, int thread) const {
    return {tiles_of(index), inputs_.in(call, thread), products_.in(call, thread)};
  }

  // The packed filter of one point.
  int64_t point_floats() const { return bands * gemm_.packed_size(); }

  void pack_panel(const float* w, int64_t panel, float* packed) const {
    constexpr int64_t kStep = 8;  // Input channels at a time.
    constexpr int64_t kWidestPanel = 64, kMostTaps = 25;
    require(gemm_.panel_width() <= kWidestPanel && g.taps() <= kMostTaps,
            "a filter is too large for Winograd");
    for (int64_t first = 0; first < band_inputs; first += kStep) {
      const Range inputs{first, std::min(first + kStep, band_inputs)};
      const int64_t tap_floats = inputs.size() * gemm_.panel_width();
      float taps[kMostTaps * kStep * kWidestPanel];
      for (int64_t tap = 0; tap < g.taps(); ++tap) {
        pack_tap(w, gemm_, panel, tap, inputs, taps + tap * tap_floats);
      }
      kernels.transform_filter(
          taps, tap_floats, packed + gemm_.panel_offset(panel) + first * gemm_.panel_width(), point_floats());
    }
  }

  void transform_inputs(const Call& call, const Block& block, Range part) const {
    const FlushDenormals flush;
    const int64_t stride = tile_stride(g.in_channels), between_points = point_stride(g.in_channels);
    for_each_tile(block.tiles_of(part), [&](int64_t tile, const Pixel& corner) {
      transform_input(call, tile, corner, block.inputs + (tile - block.tiles.begin) * stride, between_points,
                      1);
    });
  }

  void multiply(const float* w, const Block& block, Range points) const {
    const FlushDenormals flush;
    simd::GemmBlock gemm_block{.m = block.tiles.size(),
                               .n = band_outputs,
                               .a_stride = tile_stride(g.in_channels),
                               .k = band_inputs,
                               .panel_stride = gemm_.panel_size(),
                               .b_next = w + points.begin * point_floats(),
                               .out_stride = tile_stride(g.out_channels)};
    const int64_t band_floats = gemm_.packed_size();
    const float* end = w + point_count * point_floats();
    const int64_t in_stride = point_stride(g.in_channels), out_stride = point_stride(g.out_channels);
    for (int64_t point = points.begin; point < points.end; ++point) {
      gemm_block.a = block.inputs + point * in_stride;
      gemm_block.out = block.products + point * out_stride;
      for (int64_t band = 0; band < bands;
           ++band, gemm_block.a += band_inputs, gemm_block.out += band_outputs) {
        gemm_block.b = gemm_block.b_next;
        gemm_block.b_next = gemm_block.b + band_floats == end ? w : gemm_block.b + band_floats;
        gemm_.multiply(gemm_block);
      }
    }
  }

  void transform_outputs(const Call& call, const Block& block, Range part) const {
    const FlushDenormals flush;
    const int64_t stride = tile_stride(g.out_channels), between_points = point_stride(g.out_channels);
    for_each_tile(block.tiles_of(part), [&](int64_t tile, const Pixel& corner) {
      if (!is_accurate(call, tile)) return;
      kernels.transform_output(block.products + (tile - block.tiles.begin) * stride, between_points,
                               g.out_channels, outputs_at(corner).data(), epilogue.bias(call),
                               epilogue.addend(call), epilogue.activation(), call.out<float>());
    });
  }

  const int64_t blocks_ = choose_blocks(), block_tiles_ = tiles_of(0).size();
  Gemm gemm_;
  WorkspaceLayout::Part<float> inputs_, products_;
};

}  // namespace

std::unique_ptr<TiledConvolution> make_winograd(const Problem& problem, int points, const Problem& given) {
  return WinogradConvolution::create_for(problem, points, given);
}

// They are named by their points along an axis.
Algorithms winograd_algorithms() {
  return concatenate({convolution_rows("winograd8", WinogradConvolution::create<8>),
                      convolution_rows("winograd6", WinogradConvolution::create<6>),
                      convolution_rows("winograd5", WinogradConvolution::create<5>),
                      convolution_rows("winograd4", WinogradConvolution::create<4>)});
}

}  // namespace graven::dnn::cpu
