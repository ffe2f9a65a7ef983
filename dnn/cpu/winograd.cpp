// Convolution at stride 1 as a matrix product for each point of a transformed patch, which gives m x m
// outputs.
#include "dnn/cpu/simd/winograd.h"

#include "dnn/cpu/dense_convolution.h"
#include "dnn/cpu/processor.h"

namespace graven::dnn::cpu {
namespace {

int64_t tile_count(const WindowGeometry& g, int64_t m) {
  return g.batch * ceil_div(g.height.out, m) * ceil_div(g.width.out, m);
}

// In units of one multiply-add; m = 1 is the direct method. With few tiles, the time to fetch the larger
// filter from memory outweighs the multiplications saved.
double estimated_cost(const WindowGeometry& g, int64_t band_inputs, int64_t m) {
  constexpr double kWeightFetchCost = 14;
  constexpr double kTransformCost = 10;
  const auto points = static_cast<double>((m + g.height.taps - 1) * (m + g.width.taps - 1));
  const auto tiles = static_cast<double>(tile_count(g, m));
  const auto weights = static_cast<double>(band_inputs * g.out_channels);
  const double transforms = m == 1 ? 0 : kTransformCost * static_cast<double>(g.in_channels + g.out_channels);
  return points * (weights * (tiles + kWeightFetchCost) + transforms * tiles);
}

template <int kM, int kTaps>
class WinogradConvolution final : public DenseConvolution {
 public:
  static bool supports(const Problem& problem, bool paired = false) {
    if (!ConvolutionKernel::supports(problem) || problem.inputs[0].rank() != 4) return false;
    const WindowGeometry g = convolution_geometry(problem);
    const auto fits = [](const WindowAxis& axis) {
      return axis.taps == kTaps && axis.stride == 1 && axis.dilation == 1;
    };
    return fits(g.height) && fits(g.width) && (!paired || can_pair(problem));
  }

  explicit WinogradConvolution(const Problem& problem, bool paired = false)
      : DenseConvolution(problem),
        tiles_(tile_count(g, kM)),
        blocks_(choose_blocks()),
        block_tiles_(tiles_of(0).size()),
        gemm_(block_tiles_, band_outputs, band_inputs, 1, paired),
        zeros_(g.in_channels) {
    const std::string layout = fmt::format("winograd {} {} {}", kM, gemm_.layout(), g.groups);
    const auto pack = [this](const float* w, int64_t panel, float* packed) { pack_panel(w, panel, packed); };
    filter = {problem,
              1,
              layout,
              kPoints * point_floats(),
              bands * gemm_.panel_count(),
              pack,
              workspace,
              gemm_.finish(kPoints * bands)};
    scratch_ = workspace.add<float>(gemm_.scratch_size(), threads);
    const int copies = shares_blocks() ? 1 : threads;
    inputs_ = workspace.add<float>(kPoints * point_stride(g.in_channels), copies);
    products_ = workspace.add<float>(kPoints * point_stride(g.out_channels), copies);
  }

  bool recommended() const override {
    const auto cost = [&](int64_t m) { return estimated_cost(g, band_inputs, m); };
    return gemm_.is_recommended(threads) && cost(kM) <= cost(1) &&
           (kTaps != 3 || cost(kM) <= std::min({cost(2), cost(3), cost(4)}));
  }

  void run(const Call& call) override {
    ThreadPool& pool = pool_of(call.stream);
    const float* w = filter.get(call);
    if (!shares_blocks()) {
      return pool.for_each(blocks_, [&](int64_t index, int thread) {
        const Block block = block_at(call, index, thread);
        transform_inputs(call, block, {0, block.tiles.size()});
        multiply(w, block, {0, kPoints}, scratch_.in(call, thread));
        transform_outputs(call, block, {0, block.tiles.size()});
      });
    }
    for (int64_t index = 0; index < blocks_; ++index) {
      const Block block = block_at(call, index, 0);
      const int64_t tiles = block.tiles.size();
      pool.for_ranges(tiles, kPoints * g.in_channels,
                      [&](Range part, int) { transform_inputs(call, block, part); });
      pool.for_ranges(kPoints, point_floats(),
                      [&](Range part, int thread) { multiply(w, block, part, scratch_.in(call, thread)); });
      pool.for_ranges(tiles, kPoints * g.out_channels,
                      [&](Range part, int) { transform_outputs(call, block, part); });
    }
  }

 private:
  static constexpr int64_t kSide = kM + kTaps - 1;
  static constexpr int64_t kPoints = kSide * kSide;

  // Tiles that go through the three steps together.
  struct Block {
    Range tiles;
    float* inputs;
    float* products;
  };

  // Small enough to stay in the second-level cache, unless that would mean fetching the filter too often.
  int64_t choose_blocks() const {
    const int64_t tile_bytes = kPoints * (g.in_channels + g.out_channels) * int64_t{sizeof(float)};
    const int64_t filter_bytes = kPoints * band_inputs * g.out_channels * int64_t{sizeof(float)};
    const int64_t level2 = cache_sizes().level2;
    const int64_t least_tiles = (filter_bytes > 4 * level2 ? 10 : 3) * int64_t{simd::kTileRows};
    const int64_t blocks = ceil_div(tiles_, std::max(least_tiles, level2 * 3 / 5 / tile_bytes));
    return blocks < threads ? blocks : std::min(round_up(blocks, threads), ceil_div(tiles_, simd::kTileRows));
  }

  // With too few blocks to go round, the threads share each step of one block.
  bool shares_blocks() const { return blocks_ < threads; }
  Range tiles_of(int64_t block) const { return part_of(tiles_, blocks_, block); }

  // An odd number of cache lines, so that the points of a tile fall in different cache sets.
  int64_t point_stride(int64_t channels) const { return (ceil_div(block_tiles_ * channels, 16) | 1) * 16; }

  Block block_at(const Call& call, int64_t index, int thread) const {
    return {tiles_of(index), inputs_.in(call, thread), products_.in(call, thread)};
  }

  // The first output cell of a tile.
  Cell corner_of(int64_t tile) const {
    const int64_t across = ceil_div(g.width.out, kM);
    const int64_t down = ceil_div(g.height.out, kM);
    return {.n = tile / across / down, .y = tile / across % down * kM, .x = tile % across * kM};
  }

  // The packed filter of one point.
  int64_t point_floats() const { return bands * gemm_.packed_size(); }

  void pack_panel(const float* w, int64_t panel, float* packed) const {
    constexpr int64_t kStep = 16;  // Input channels at a time.
    constexpr int64_t kWidestPanel = 64;
    for (int64_t first = 0; first < band_inputs; first += kStep) {
      const Range inputs{first, std::min(first + kStep, band_inputs)};
      const int64_t tap_floats = inputs.size() * gemm_.panel_width();
      float taps[kTaps * kTaps * kStep * kWidestPanel];
      for (int64_t tap = 0; tap < g.taps(); ++tap) {
        pack_tap(w, gemm_, panel, tap, inputs, taps + tap * tap_floats);
      }
      kernels_.transform_filter(
          taps, tap_floats, packed + gemm_.panel_offset(panel) + first * gemm_.panel_width(), point_floats());
    }
  }

  void transform_inputs(const Call& call, const Block& block, Range part) const {
    const FlushDenormals flush;
    for (int64_t tile = part.begin; tile < part.end; ++tile) {
      const Cell corner = corner_of(block.tiles.begin + tile);
      const float* cells[kPoints];
      for (int64_t i = 0; i < kSide; ++i) {
        const int64_t y = g.height.source(corner.y, i);
        for (int64_t j = 0; j < kSide; ++j) {
          const int64_t x = g.width.source(corner.x, j);
          const int64_t offset = ((corner.n * g.height.in + y) * g.width.in + x) * g.in_channels;
          cells[i * kSide + j] =
              g.height.inside(y) && g.width.inside(x) ? call.in<float>(0) + offset : zeros_.data();
        }
      }
      kernels_.transform_input(cells, g.in_channels, block.inputs + tile * g.in_channels,
                               point_stride(g.in_channels));
    }
  }

  void multiply(const float* w, const Block& block, Range points, float* scratch) const {
    const FlushDenormals flush;
    simd::GemmBlock product{.rows = block.tiles.size(),
                            .columns = band_outputs,
                            .a_stride = g.in_channels,
                            .depth = band_inputs,
                            .panel_stride = gemm_.panel_size(),
                            .b_next = w + points.begin * point_floats(),
                            .out_stride = g.out_channels,
                            .scratch = scratch};
    const int64_t band_floats = gemm_.packed_size();
    const float* end = w + kPoints * point_floats();
    for (int64_t point = points.begin; point < points.end; ++point) {
      product.a = block.inputs + point * point_stride(g.in_channels);
      product.out = block.products + point * point_stride(g.out_channels);
      for (int64_t band = 0; band < bands; ++band, product.a += band_inputs, product.out += band_outputs) {
        product.b = product.b_next;
        product.b_next = product.b + band_floats == end ? w : product.b + band_floats;
        gemm_.multiply(product);
      }
    }
  }

  void transform_outputs(const Call& call, const Block& block, Range part) const {
    const FlushDenormals flush;
    for (int64_t tile = part.begin; tile < part.end; ++tile) {
      const Cell corner = corner_of(block.tiles.begin + tile);
      int64_t cells[kM * kM];
      for (int64_t i = 0; i < kM; ++i) {
        for (int64_t j = 0; j < kM; ++j) {
          const int64_t offset =
              ((corner.n * g.height.out + corner.y + i) * g.width.out + corner.x + j) * g.out_channels;
          cells[i * kM + j] = corner.y + i < g.height.out && corner.x + j < g.width.out ? offset : -1;
        }
      }
      kernels_.transform_output(block.products + tile * g.out_channels, point_stride(g.out_channels),
                                g.out_channels, cells, epilogue.bias(call), epilogue.addend(call),
                                epilogue.activation(), call.out<float>());
    }
  }

  const simd::WinogradKernels& kernels_ = simd::winograd_kernels(kM, kTaps);
  int64_t tiles_, blocks_, block_tiles_;
  Gemm gemm_;
  std::vector<float> zeros_;
  WorkspaceLayout::Part<float> inputs_, products_, scratch_;
};

template <int kM, int kTaps = 3>
Algorithms rows_of(std::string_view paired_name, std::string_view name) {
  return concatenate({convolution_rows(paired_name, create_paired<WinogradConvolution<kM, kTaps>>),
                      convolution_rows(name, create_if_supported<WinogradConvolution<kM, kTaps>>)});
}

}  // namespace

Algorithms winograd_algorithms() {
  return concatenate({rows_of<4>("winograd4_paired", "winograd4"),
                      rows_of<3>("winograd3_paired", "winograd3"),
                      rows_of<2>("winograd2_paired", "winograd2"),
                      rows_of<3, 4>("winograd_4_taps_paired", "winograd_4_taps")});
}

}  // namespace graven::dnn::cpu
