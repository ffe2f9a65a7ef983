#include "dnn/cpu/tiled_convolution.h"

namespace graven::dnn::cpu {
namespace {

// Null unless the window is a square or a line that has a method with so many points.
const simd::WinogradKernels* kernels_for(const WindowGeometry& g, int64_t points) {
  const bool is_line = g.height.taps == 1 || g.width.taps == 1;
  if (g.height.stride != 1 || g.width.stride != 1 || (!is_line && g.height.taps != g.width.taps))
    return nullptr;
  return simd::winograd_kernels(points, std::max(g.height.taps, g.width.taps), is_line ? 1 : 2);
}

}  // namespace

bool TiledConvolution::supports(const Problem& problem, int method_points) {
  return ConvolutionKernel::supports(problem) && problem.inputs[0].rank() <= 4 &&
         kernels_for(convolution_geometry(problem), method_points) != nullptr;
}

TiledConvolution::TiledConvolution(const Problem& problem, int method_points)
    : DenseConvolution(problem),
      kernels(*kernels_for(g, method_points)),
      down(g.height, method_points),
      across(g.width, method_points),
      zeros_(g.in_channels) {}

// The first output cell of a tile.
Cell TiledConvolution::corner_of(int64_t tile) const {
  return {.n = tile / across.count / down.count,
          .y = down.first_cell(tile / across.count % down.count),
          .x = across.first_cell(tile % across.count)};
}

void TiledConvolution::find_inputs(const Call& call, int64_t tile, const float** cells) const {
  const Cell corner = corner_of(tile);
  for (int64_t i = 0; i < down.points; ++i) {
    const int64_t y = g.height.source(corner.y, i);
    const int64_t line = (corner.n * g.height.in + y) * g.width.in;
    for (int64_t j = 0, x = g.width.source(corner.x, 0); j < across.points; ++j, x += g.width.dilation) {
      *cells++ = g.height.inside(y) && g.width.inside(x) ? call.in<float>(0) + (line + x) * g.in_channels
                                                         : zeros_.data();
    }
  }
}

void TiledConvolution::find_outputs(int64_t tile, int64_t* cells) const {
  const Cell corner = corner_of(tile);
  for (int64_t y = corner.y; y < corner.y + down.period; y += g.height.dilation) {
    const int64_t line = (corner.n * g.height.out + y) * g.width.out;
    for (int64_t x = corner.x; x < corner.x + across.period; x += g.width.dilation)
      *cells++ = y < g.height.out && x < g.width.out ? (line + x) * g.out_channels : -1;
  }
}

// Both count per pair of channels. With few tiles, the time to fetch a larger filter from memory outweighs
// the multiplications saved.
double TiledConvolution::products_cost(int64_t multiply_adds, int64_t weights) const {
  constexpr int64_t kWeightFetchCost = 14;
  return static_cast<double>(band_inputs * g.out_channels) *
         static_cast<double>(multiply_adds + kWeightFetchCost * weights);
}

double TiledConvolution::transforms_cost(int64_t points) const {
  constexpr double kTransformCost = 10;
  return kTransformCost * static_cast<double>(g.in_channels + g.out_channels) * static_cast<double>(points);
}

double TiledConvolution::estimated_cost(int method_points) const {
  const AxisTiling rows(g.height, method_points);
  const AxisTiling columns(g.width, method_points);
  const int64_t points = rows.points * columns.points;
  const int64_t all_points = points * g.batch * rows.count * columns.count;
  return products_cost(all_points, points) + transforms_cost(all_points);
}

bool TiledConvolution::is_cheapest(double cost) const {
  const auto is_cheaper = [&](int points) { return kernels_for(g, points) && estimated_cost(points) < cost; };
  return std::ranges::none_of(std::array{4, 5, 6, 8}, is_cheaper) &&
         cost <= products_cost(g.taps() * g.batch * g.out_cells(), g.taps()) * share_of_work();
}

}  // namespace graven::dnn::cpu
