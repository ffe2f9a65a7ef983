// A block of four warps computes one tile. All of them fill a ring of stages with cp.async and multiply it
// with mma.sync. The sums then pass through shared memory, so that the epilogue reads and writes whole rows.
#include "dnn/cuda/common/epilogue.cuh"
#include "dnn/cuda/gemm/sm80/operands.cuh"
#include "dnn/cuda/gemm/sm80/warp_tile.cuh"
#include "dnn/cuda/launch.cuh"

namespace graven::dnn::cuda {
namespace {

using namespace sm80;

// As many blocks as the registers of a multiprocessor can hold. Split floats take those of a larger tile.
template <class T, class Tiles>
constexpr int resident_blocks() {
  constexpr size_t kSize = Tiles::kM * Tiles::kN * sizeof(T);
  return kSize >= 32 << 10 ? 2 : kSize >= 16 << 10 ? 3 : 4;
}

template <class T>
struct Gemm {
  Operands<T> operands;
  Divisor strips, groups;
  int m, n, y_stride;  // n is that of a group.
  int steps, steps_per_part;
  Epilogue epilogue;
  void* y;
  float* partial_sums;
};

// The part of y that a block computes.
struct Patch {
  int row, channel, rows, channels;
};

// A thread keeps to N channels, and goes down the rows.
template <class T, class Tiles, int N>
__device__ void finish_patch(const Gemm<T>& g, const Patch& patch, float* sums) {
  constexpr int kAcross = Tiles::kN / N, kDown = kThreads / kAcross;
  const int column = threadIdx.x % kAcross * N, first_row = threadIdx.x / kAcross;
  if (column >= patch.channels) return;
  const int channel = patch.channel + column;
  const auto sum = [&](int row) -> auto& {
    return *reinterpret_cast<Vector<float, N>*>(sums + row * Tiles::kSumsStride + column);
  };
  const auto position = [&](int row) { return int64_t{patch.row + row} * g.y_stride + channel; };
  // z may be y, so it is read first: no load then waits for a store.
  if (g.epilogue.z != nullptr) {
    constexpr int kBatch = std::min(Tiles::kM / kDown, 4);
#pragma unroll 1
    for (int row = first_row; row < patch.rows; row += kBatch * kDown) {
      const auto is_there = [&](int i) { return row + i * kDown < patch.rows; };
      const auto z = generate<kBatch>([&](int i) {
        return load_stored<T, N>(g.epilogue.z, position(is_there(i) ? row + i * kDown : row));
      });
      GRAVEN_UNROLL
      for (int i = 0; i < kBatch; ++i) sum(row + i * kDown) += widen(z[i]);
    }
  }
  const auto bias = g.epilogue.bias != nullptr ? load<T, N>(g.epilogue.bias, channel) : splat<N>(0.F);
  with_activation<T>(g.epilogue.activation, [&](auto activate) {
#pragma unroll 2
    for (int row = first_row; row < patch.rows; row += kDown) {
      const Vector<float, N> own = sum(row);
      store<T>(g.y, position(row), generate<N>([&](int i) { return activate(own[i] + bias[i]); }));
    }
  });
}

template <class T, class Tiles>
__device__ void store_partial_sums(const Gemm<T>& g, const Patch& patch, const float* sums) {
  const int column = threadIdx.x % Tiles::kN;
  if (column >= patch.channels) return;
  float* own = g.partial_sums + (int64_t{blockIdx.y} * g.m + patch.row) * g.y_stride + patch.channel + column;
#pragma unroll 4
  for (int row = threadIdx.x / Tiles::kN; row < patch.rows; row += kThreads / Tiles::kN)
    own[int64_t{row} * g.y_stride] = sums[row * Tiles::kSumsStride + column];
}

template <class T, class Tiles>
__global__ void __launch_bounds__(kThreads, resident_blocks<T, Tiles>())
    mma_gemm_kernel(const __grid_constant__ Gemm<T> g) {
  constexpr int kM = Tiles::kM, kN = Tiles::kN;
  extern __shared__ __align__(kRowBytes) char shared[];
  Place* const windows = reinterpret_cast<Place*>(shared);
  const Tiles stages{shared + kM * sizeof(Place)};

  int tile = blockIdx.x;
  const int column = g.strips.take(tile) * kN, group = g.groups.take(tile);
  const Patch patch{tile * kM, group * g.n + column, min(kM, g.m - tile * kM), min(kN, g.n - column)};
  const int first_step = blockIdx.y * g.steps_per_part, steps = min(g.steps_per_part, g.steps - first_step);
  const auto copy_filters = [&](int step) {
    g.operands.template copy_filters<kN>(stages.columns(step), patch.channel, patch.channels,
                                         first_step + step);
  };

  if (threadIdx.x < kM) windows[threadIdx.x] = g.operands.window_of(patch.row + threadIdx.x, group);
  for (int step = 0; step < min(steps, Tiles::kAhead); ++step) copy_filters(step);
  __syncthreads();
  await_inputs();

  constexpr int kWarpsAcross = kM == 128 && kN < 128 ? 1 : 2, kWarpsDown = 4 / kWarpsAcross;
  constexpr int kWarpM = kM / kWarpsDown, kWarpN = kN / kWarpsAcross;
  const int warp = threadIdx.x / 32;
  const WarpTile<T, kWarpM, kWarpN> own(warp / kWarpsAcross * kWarpM, warp % kWarpsAcross * kWarpN);
  float* const sums = stages.multiply(own, steps, [&](int step) {
    g.operands.template copy_windows<kM>(stages.rows(step), windows, first_step + step);
    if (step >= Tiles::kAhead) copy_filters(step);
  });
  if (gridDim.y > 1) return store_partial_sums<T, Tiles>(g, patch, sums);
  if (g.n % kLanes<T> == 0) return finish_patch<T, Tiles, kLanes<T>>(g, patch, sums);
  g.n % 2 == 0 ? finish_patch<T, Tiles, 2>(g, patch, sums) : finish_patch<T, Tiles, 1>(g, patch, sums);
}

template <class T, int N>
void join_parts(const Queue& queue, const MmaGemm& p, int parts) {
  const int64_t count = p.geometry.batch * p.geometry.out_pixels() * p.geometry.out_channels;
  const Divisor channels(p.geometry.out_channels);
  const float* sums = p.partial_sums;
  const Epilogue epilogue = p.epilogue;
  void* y = p.y;
  for_each(queue, count / N, [=] __device__(int64_t index) {
    const int position = index * N;
    auto sum = load<float, N>(sums, position);
#pragma unroll 4
    for (int part = 1; part < parts; ++part) sum += load<float, N>(sums, part * count + position);
    int pixel = position;
    finish<T>(epilogue, y, position, channels.take(pixel), sum);
  });
}

template <class T, class Tiles>
void launch_tiles(const Queue& queue, const MmaGemm& p) {
  const WindowGeometry& g = p.geometry;
  const int m = g.batch * g.out_pixels(), n = g.group_outputs();
  const int steps = blocks_for(g.taps() * g.group_inputs(), Operands<T>::kStepK);
  const int steps_per_part = blocks_for(steps, p.tiling.split_k), parts = blocks_for(steps, steps_per_part);
  const int strips = blocks_for(n, Tiles::kN);
  const int shared_bytes =
      Tiles::kM * sizeof(Place) +
      std::max<int>(std::min(steps_per_part, Tiles::kCount) * Tiles::kBytes, Tiles::kSumsBytes);
  const dim3 blocks(blocks_for(m, Tiles::kM) * g.groups * strips, parts);
  launch(queue, mma_gemm_kernel<T, Tiles>, {blocks, kThreads, shared_bytes},
         Gemm<T>{Operands<T>(p), Divisor(strips), Divisor(g.groups), m, n,
                 static_cast<int>(p.pixel_strides.output), steps, steps_per_part, p.epilogue, p.y,
                 p.partial_sums});
  if (parts > 1) (g.out_channels % 4 == 0 ? join_parts<T, 4> : join_parts<T, 1>)(queue, p, parts);
}

template <class T>
void choose_tile(const Queue& queue, const MmaGemm& gemm) {
  const bool is_narrow = gemm.tiling.n == 32;
  if (gemm.tiling.m == 64)
    return (is_narrow ? launch_tiles<T, Stages<64, 32>> : launch_tiles<T, Stages<64, 64>>)(queue, gemm);
  if constexpr (kIsNarrowFloat<T>) {
    if (gemm.tiling.n == 128) return launch_tiles<T, Stages<128, 128>>(queue, gemm);
  }
  (is_narrow ? launch_tiles<T, Stages<128, 32>> : launch_tiles<T, Stages<128, 64>>)(queue, gemm);
}

}  // namespace

void run(const Queue& queue, const MmaGemm& gemm) {
  visit_short_float(gemm.dtype, [&]<class T>(T) { choose_tile<T>(queue, gemm); });
}

}  // namespace graven::dnn::cuda
