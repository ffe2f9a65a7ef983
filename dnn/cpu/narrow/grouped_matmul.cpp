// BlockQuantizedGroupedMatMul. The strips run through all matrices, so one may hold columns of two.
#include "dnn/block_quantized_geometry.h"
#include "dnn/cpu/gemm/selections.h"
#include "dnn/cpu/narrow/family.h"
#include "dnn/cpu/narrow/matmul.h"
#include "dnn/cpu/narrow/packed_strips.h"
#include "dnn/cpu/narrow/tile_rows.h"
#include "dnn/cpu/processor.h"
#include "dnn/cpu/support.h"

namespace graven::dnn::cpu {
namespace {

class GroupedStripKernel final : public Kernel {
 public:
  static bool supports(const Problem& problem) {
    return problem.inputs[0].dtype == DType::Float32 && problem.inputs[0].count() > 0 &&
           problem.outputs[0].count() > 0;
  }

  explicit GroupedStripKernel(const Problem& problem)
      : GroupedStripKernel(problem, simd::float_strip_kernels(weight_format(problem)),
                           integer_kernels_for(problem)) {}

  int64_t workspace_bytes() const override { return workspace_.bytes(); }
  void prepare(Weights& weights, Stream& stream) override { strips_.prepare(weights, stream); }

  void run(const Call& call) override {
    const std::span blocks = selections_.sort(call);
    const simd::Strips b = strips_.get(call);
    const std::byte* a = rows_.get(call);
    const int64_t width = strips_.width();
    const int64_t slices = ceil_div(n_, kStripsPerTask * width);
    pool_of(call.stream).for_each(std::ssize(blocks) * slices, [&](int64_t task, int) {
      const FlushDenormals flush;
      const Selections::Block& block = blocks[task / slices];
      const int64_t first = block.group * n_ / width, end = ceil_div((block.group + 1) * n_, width);
      const Range part = part_of(end - first, slices, task % slices);
      multiply(call, a, b, block, {first + part.begin, first + part.end});
    });
  }

 private:
  static constexpr int64_t kMostRows = 32, kStripsPerTask = 16;

  GroupedStripKernel(const Problem& problem, const simd::FloatStripKernels& floats,
                     const simd::IntegerStripKernels* integers)
      : n_(problem.outputs[0].shape[2]),
        tiles_(integers != nullptr ? integers->tiles : floats.tiles),
        strips_(problem, floats.strip_width, workspace_),
        rows_(problem, strips_.layout(), integers, workspace_),
        selections_(problem, block_geometry(problem).rows / n_, kMostRows, workspace_) {}

  // A tile with too few rows or strips takes its last one again.
  void multiply(const Call& call, const std::byte* a, const simd::Strips& b, const Selections::Block& block,
                Range strips) const {
    alignas(kAlignment) float sums[simd::kMostTileRows * simd::kMostStripWidth];
    const auto row_at = [&](int64_t place) {
      return a + selections_.row_of_x(call, std::min(place, block.places.end - 1)) * rows_.row_bytes();
    };
    const auto store = [&](int64_t part_of_tile, int64_t place, int64_t strip) {
      const int64_t start = strip * strips_.width() - block.group * n_;
      const int64_t begin = std::max<int64_t>(start, 0), end = std::min(start + strips_.width(), n_);
      std::copy_n(sums + part_of_tile * strips_.width() + (begin - start), end - begin,
                  call.out<float>() + selections_.row_of_result(call, place) * n_ + begin);
    };

    if (block.places.size() == 1) {
      const int64_t half = ceil_div(strips.size(), 2);
      for (int64_t strip = strips.begin; strip < strips.begin + half; ++strip) {
        const int64_t other = std::min(strip + half, strips.end - 1);
        tiles_.one_row(b, {{row_at(block.places.begin)}, {strip, other}, sums});
        store(0, block.places.begin, strip);
        store(1, block.places.begin, other);
      }
      return;
    }
    for (int64_t strip = strips.begin; strip < strips.end; ++strip) {
      for (int64_t first = block.places.begin; first < block.places.end; first += simd::kMostTileRows) {
        const int64_t rows = std::min<int64_t>(block.places.end - first, simd::kMostTileRows);
        simd::StripTile tile{.strips = {strip}, .sums = sums};
        for (int64_t row = 0; row < simd::kMostTileRows; ++row) tile.rows[row] = row_at(first + row);
        (rows > 2 ? tiles_.most_rows : tiles_.two_rows)(b, tile);
        for (int64_t row = 0; row < rows; ++row) store(row, first + row, strip);
      }
    }
  }

  int64_t n_;
  simd::TileKernels tiles_;
  WorkspaceLayout workspace_;
  PackedStrips strips_;
  TileRows rows_;
  Selections selections_;
};

}  // namespace

Algorithms narrow_grouped_matmul_algorithms() {
  return {{op::BlockQuantizedGroupedMatMul::name, "sorted", create_if_supported<GroupedStripKernel>}};
}

}  // namespace graven::dnn::cpu
