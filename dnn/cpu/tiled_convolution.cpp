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
      zeros_(g.in_channels) {
  const auto fill = [&](CellOffsets& offsets, int64_t rows, int64_t columns, int64_t height, int64_t width,
                        int64_t channels) {
    // Such a tile never lies within the image, and its offsets could overflow.
    if (g.height.dilation * (rows - 1) >= height) return;
    for (int64_t i = 0; i < rows * columns; ++i)
      offsets[i] = (i / columns * g.height.dilation * width + i % columns * g.width.dilation) * channels;
  };
  fill(input_offsets_, down.points, across.points, g.height.in, g.width.in, g.in_channels);
  fill(output_offsets_, down.outputs, across.outputs, g.height.out, g.width.out, g.out_channels);
}

TiledConvolution::InputCells TiledConvolution::inputs_at(const Call& call, const Cell& corner) const {
  const int64_t top = g.height.source(corner.y, 0);
  const int64_t left = g.width.source(corner.x, 0);
  const auto address = [&](int64_t y, int64_t x) {
    return call.in<float>(0) + ((corner.n * g.height.in + y) * g.width.in + x) * g.in_channels;
  };
  InputCells cells;
  if (top >= 0 && left >= 0 && g.height.source(corner.y, down.points - 1) < g.height.in &&
      g.width.source(corner.x, across.points - 1) < g.width.in) {
    const float* first = address(top, left);
    for (size_t i = 0; i < cells.size(); ++i) cells[i] = first + input_offsets_[i];
    return cells;
  }
  const float** cell = cells.data();
  for (int64_t i = 0, y = top; i < down.points; ++i, y += g.height.dilation) {
    for (int64_t j = 0, x = left; j < across.points; ++j, x += g.width.dilation)
      *cell++ = g.height.inside(y) && g.width.inside(x) ? address(y, x) : zeros_.data();
  }
  return cells;
}

TiledConvolution::CellOffsets TiledConvolution::outputs_at(const Cell& corner) const {
  const auto offset = [&](int64_t y, int64_t x) {
    return ((corner.n * g.height.out + y) * g.width.out + x) * g.out_channels;
  };
  const int64_t bottom = corner.y + down.period - g.height.dilation;
  const int64_t right = corner.x + across.period - g.width.dilation;
  CellOffsets cells;
  if (bottom < g.height.out && right < g.width.out) {
    const int64_t first = offset(corner.y, corner.x);
    for (size_t i = 0; i < cells.size(); ++i) cells[i] = first + output_offsets_[i];
    return cells;
  }
  int64_t* cell = cells.data();
  for (int64_t y = corner.y; y <= bottom; y += g.height.dilation) {
    for (int64_t x = corner.x; x <= right; x += g.width.dilation)
      *cell++ = y < g.height.out && x < g.width.out ? offset(y, x) : -1;
  }
  return cells;
}

// The arguments are for one input and one output channel. With few tiles, the time to fetch a larger filter
// from memory outweighs the multiplications saved.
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

bool TiledConvolution::direct_method_skips_zeros() const {
  if (!is_rectified || !Rowwise::is_available()) return false;
  const Gemm direct(g.batch * g.out_cells(), band_outputs, g.taps() * band_inputs,
                    static_cast<int>(ceil_div(threads, bands)), Product::Rowwise, g.taps());
  return direct.is_recommended(threads, true);
}

bool TiledConvolution::is_cheapest(double cost) const {
  const auto is_cheaper = [&](int points) { return kernels_for(g, points) && estimated_cost(points) < cost; };
  const int64_t cells = g.batch * g.out_cells();
  // What skipping the zeros of a ReLU leaves of the direct method's time.
  const double left = direct_method_skips_zeros() ? 0.8 : 1;
  return std::ranges::none_of(std::array{4, 5, 6, 8}, is_cheaper) &&
         cost <= products_cost(g.taps() * cells, g.taps()) * share_of_work() * left;
}

}  // namespace graven::dnn::cpu
