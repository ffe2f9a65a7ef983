// Winograd's method for few tiles, which would wait for a transformed filter to come from memory. This one
// reads the filter as it is, a quarter of the size, and transforms it on the way.
#include "dnn/cpu/conv/winograd_tiles.h"
#include "dnn/cpu/processor.h"
#include "dnn/cpu/simd/transpose.h"

namespace graven::dnn::cpu {
namespace {

using simd::kLeanTiles;

class LeanWinograd final : public TiledConvolution {
 public:
  static bool supports(const Problem& problem) {
    if (simd::lean_products() == nullptr || !TiledConvolution::supports(problem, simd::kLeanPoints))
      return false;
    const WindowGeometry g = convolution_geometry(problem);
    return g.groups == 1 && g.height.taps == 3 && g.width.taps == 3 &&
           g.batch * g.out_pixels() <= kMostPixels;
  }

  explicit LeanWinograd(const Problem& problem) : TiledConvolution(problem, simd::kLeanPoints, problem) {
    const auto pack = [this](const float* w, int64_t vector, float* packed) {
      const int64_t outputs = std::min(lanes, g.out_channels - vector * lanes);
      packed += vector * vector_filter_size_;
      if (outputs < lanes || g.in_channels % lanes != 0) std::fill_n(packed, vector_filter_size_, 0.0F);
      for (int64_t tap = 0; tap < g.taps(); ++tap) {
        simd::transpose_function()(w + (vector * lanes * g.taps() + tap) * g.in_channels,
                                   g.taps() * g.in_channels, packed + tap * lanes, g.taps() * lanes, outputs,
                                   g.in_channels);
      }
    };
    filter = {problem,         1,    "lean winograd", output_vectors_ * vector_filter_size_,
              output_vectors_, pack, workspace};
    inputs_ = workspace.add<float>(groups_ * input_vectors_ * group_size_);
    products_ = workspace.add<float>(group_size_, threads);
  }

 private:
  void compute_tiles(const Call& call) override {
    ThreadPool& pool = pool_of(call.stream);
    const float* w = filter.get(call);
    pool.for_ranges(tile_count, point_count * g.in_channels,
                    [&](Range tiles, int) { transform_inputs(call, tiles); });
    pool.for_ranges(output_vectors_, groups_ * vector_filter_size_, [&](Range vectors, int thread) {
      for (int64_t vector = vectors.begin; vector < vectors.end; ++vector)
        compute_outputs(call, w + vector * vector_filter_size_, vector * lanes, products_.in(call, thread));
    });
  }

  static constexpr int64_t kMostPixels = 128;

  void transform_inputs(const Call& call, Range tiles) const {
    const FlushDenormals flush;
    for_each_tile(tiles, [&](int64_t tile, const Pixel& corner) {
      // The last tile also fills the rest of its group.
      const int64_t end = tile + 1 < tile_count ? tile + 1 : groups_ * kLeanTiles;
      for (int64_t place = tile; place < end; ++place) {
        transform_input(call, tile, corner,
                        group_inputs(call, place / kLeanTiles) + place % kLeanTiles * lanes,
                        kLeanTiles * lanes, point_count * kLeanTiles);
      }
    });
  }

  // For the vector of channels from `first` on.
  void compute_outputs(const Call& call, const float* w, int64_t first, float* products) const {
    const FlushDenormals flush;
    const auto from_first = [&](const float* values) { return values != nullptr ? values + first : nullptr; };
    for_each_tile({0, tile_count}, [&](int64_t tile, const Pixel& corner) {
      if (tile % kLeanTiles == 0)
        multiply_(group_inputs(call, tile / kLeanTiles), w, input_vectors_, products);
      if (!is_accurate(call, tile)) return;
      kernels.transform_output(products + tile % kLeanTiles * lanes, kLeanTiles * lanes,
                               std::min(lanes, g.out_channels - first), outputs_at(corner).data(),
                               from_first(epilogue.bias(call)), from_first(epilogue.addend(call)),
                               epilogue.activation(), call.out<float>() + first);
    });
  }

  float* group_inputs(const Call& call, int64_t group) const {
    return inputs_.in(call) + group * input_vectors_ * group_size_;
  }

  const simd::LeanProducts multiply_ = simd::lean_products();
  const int64_t input_vectors_ = ceil_div(g.in_channels, lanes),
                output_vectors_ = ceil_div(g.out_channels, lanes);
  const int64_t groups_ = ceil_div(tile_count, kLeanTiles), group_size_ = point_count * kLeanTiles * lanes;
  const int64_t vector_filter_size_ = input_vectors_ * lanes * g.taps() * lanes;
  WorkspaceLayout::Part<float> inputs_, products_;
};

}  // namespace

bool supports_lean_winograd(const Problem& problem) {
  return LeanWinograd::supports(problem);
}

Algorithms lean_winograd_algorithms() {
  return convolution_rows("winograd_lean", create_if_supported<LeanWinograd>);
}

}  // namespace graven::dnn::cpu
