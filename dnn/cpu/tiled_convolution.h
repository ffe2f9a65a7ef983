#pragma once

#include <array>

#include "dnn/cpu/dense_convolution.h"
#include "dnn/cpu/simd/winograd.h"

namespace graven::dnn::cpu {

// How tiles cover one axis. Under a dilation, those of each phase take turns.
struct AxisTiling {
  AxisTiling(const WindowAxis& window, int64_t method_points)
      : axis(window),
        points(axis.taps == 1 ? 1 : method_points),
        outputs(points - axis.taps + 1),
        period(outputs * axis.dilation),
        count(axis.out / period * axis.dilation + std::min(axis.dilation, axis.out % period)) {}

  int64_t first_cell(int64_t tile) const {
    return axis.dilation == 1 ? tile * period : tile / axis.dilation * period + tile % axis.dilation;
  }

  WindowAxis axis;
  int64_t points, outputs, period, count;
};

// What the variants of Winograd's method share: where their tiles lie, and which of them is cheapest.
class TiledConvolution : public DenseConvolution {
 protected:
  static bool supports(const Problem& problem, int method_points);
  TiledConvolution(const Problem& problem, int method_points);

  // Calls visit(tile, its first output cell). It counts along, since dividing would cost as much as a
  // transform.
  template <class Visit>
  void for_each_tile(Range tiles, Visit visit) const {
    int64_t column = tiles.begin % across.count;
    int64_t row = tiles.begin / across.count % down.count;
    int64_t sample = tiles.begin / across.count / down.count;
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      visit(tile, Cell{.n = sample, .y = down.first_cell(row), .x = across.first_cell(column)});
      if (++column == across.count) column = 0, ++row;
      if (row == down.count) row = 0, ++sample;
    }
  }
  // The cells of a tile, as its transforms take them.
  using InputCells = std::array<const float*, simd::kMostWinogradPoints>;
  using CellOffsets = std::array<int64_t, simd::kMostWinogradPoints>;
  InputCells inputs_at(const Call& call, const Cell& corner) const;
  CellOffsets outputs_at(const Cell& corner) const;

  // Costs are in units of one multiply-add.
  double products_cost(int64_t multiply_adds, int64_t weights) const;
  double transforms_cost(int64_t points) const;
  // Of the method with so many points and a transformed filter.
  double estimated_cost(int method_points) const;
  // Whether neither such a method nor the direct one costs less.
  bool is_cheapest(double cost) const;

  const simd::WinogradKernels& kernels;
  const int64_t lanes = simd::gemm_kernels().lanes;
  const AxisTiling down, across;
  const int64_t point_count = down.points * across.points, tile_count = g.batch * down.count * across.count;

 private:
  bool direct_method_skips_zeros() const;

  std::vector<float> zeros_;
  // Of the cells of a tile that meets no border, from its first.
  CellOffsets input_offsets_{}, output_offsets_{};
};

}  // namespace graven::dnn::cpu
