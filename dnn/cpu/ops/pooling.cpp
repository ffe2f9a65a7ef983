// Pooling and Reduce: both combine a grid of pixels, channel by channel.
#include "schema/pooling.h"

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/simd/reduce.h"
#include "dnn/cpu/support.h"
#include "dnn/geometry.h"
#include "schema/reduce.h"

namespace graven::dnn::cpu {
namespace {

using schema::ReduceMode;

KernelPtr reduce_rows(const Indexer& kept, int64_t count, bool is_max, float scale) {
  return make_kernel([=, &kernels = simd::reduce_kernels()](const Call& call) {
    pool_of(call.stream).for_ranges(kept.count(), count / 4, [&](Range rows, int) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const float* x = call.in<float>(0) + row * count;
        call.out<float>()[row] = is_max ? kernels.max_of_row(x, count) : kernels.sum_of_row(x, count) * scale;
      }
    });
  });
}

// Each thread combines the rows that it wrote in the node before, unless there are whole matrices to go
// round.
int64_t count_bands(const AxisSplit& split, int threads) {
  constexpr int64_t kLeastRows = 64;
  return std::clamp<int64_t>(ceil_div(threads, split.outer), 1, ceil_div(split.extent, kLeastRows));
}

KernelPtr reduce_columns(const AxisSplit& split, bool is_max, float scale, int threads) {
  constexpr int64_t kBlock = 64;
  const int64_t blocks = ceil_div(split.inner, kBlock);
  const int64_t bands = count_bands(split, threads);
  const auto combine = [=, &kernels = simd::reduce_kernels()](const float* first, int64_t rows,
                                                              int64_t columns, float factor, float* out) {
    const simd::PixelGrid grid{first, 1, 0, rows, split.inner, columns};
    is_max ? kernels.max_of_pixels(grid, out) : kernels.sum_of_pixels(grid, factor, out);
  };
  const auto run = [=](const Call& call) {
    float* partial = bands > 1 ? static_cast<float*>(call.workspace) : call.out<float>();
    const int64_t task_cost = split.extent / bands * std::min(kBlock, split.inner) / 4;
    pool_of(call.stream).for_ranges(split.outer * bands * blocks, task_cost, [&](Range range, int) {
      for (int64_t index = range.begin; index < range.end; ++index) {
        const int64_t band = index / blocks;
        const int64_t first = index % blocks * kBlock;
        const Range rows = part_of(split.extent, bands, band % bands);
        combine(call.in<float>(0) + (band / bands * split.extent + rows.begin) * split.inner + first,
                rows.size(), std::min(kBlock, split.inner - first), scale,
                partial + band * split.inner + first);
      }
    });
    for (int64_t outer = 0; bands > 1 && outer < split.outer; ++outer)
      combine(partial + outer * bands * split.inner, bands, split.inner, 1,
              call.out<float>() + outer * split.inner);
  };
  return make_kernel(run, bands > 1 ? split.outer * bands * split.inner * int64_t{sizeof(float)} : 0);
}

// For reduced axes that are neighbours.
KernelPtr reduce(const Problem& problem) {
  const auto& param = problem.param.as<schema::ReduceParam>();
  if (!is_plain_float32(problem) || param.mode == ReduceMode::Min || param.mode == ReduceMode::Product)
    return nullptr;
  const ReduceGeometry g = reduce_geometry(problem.inputs[0].shape, param.axes);
  if (g.reduced.rank != 1) return nullptr;
  const int64_t count = g.reduced.count();
  const float scale = param.mode == ReduceMode::Mean ? 1 / static_cast<float>(count) : 1;
  const bool is_max = param.mode == ReduceMode::Max;
  if (g.reduced.is_contiguous()) return reduce_rows(g.kept, count, is_max, scale);
  const int64_t inner = g.reduced.strides[0];
  return reduce_columns({g.kept.count() / inner, count, inner}, is_max, scale, threads_of(problem));
}

}  // namespace

Algorithms pooling_algorithms() {
  return {{"Reduce", "vector", reduce}};
}

}  // namespace graven::dnn::cpu
