// A block of four warps multiplies the rows of one tile by a strip of their matrix, with the warp tiles of
// the mma.sync GEMM. Codes are widened on their way into shared memory.
#include "dnn/cuda/common/thread_group.cuh"
#include "dnn/cuda/gemm/sm80/stages.cuh"
#include "dnn/cuda/gemm/sm80/warp_tile.cuh"
#include "dnn/cuda/grouped/selection.cuh"
#include "dnn/cuda/narrow/widen.cuh"

namespace graven::dnn::cuda {
namespace {

using sm80::kThreads;
using Tile = GroupedGemm::Tile;

// In a copy, a thread keeps to one vector of a step, and goes down the rows.
constexpr int kThreadsAcross = kRowBytes / kVectorBytes, kThreadsDown = kThreads / kThreadsAcross;

// A block lists the selections of one group, and writes its tiles. No result depends on their order.
__global__ void __launch_bounds__(kBlockThreads)
    sort_kernel(const __grid_constant__ GroupedGemm g, Backend backend, int tile_rows, Tile* tiles,
                int* order) {
  __shared__ int listed;
  const int group = blockIdx.x;
  if (threadIdx.x == 0) listed = 0;
  await_inputs();
  Vector<int, 2> bounds{};
  for (int selection = threadIdx.x; selection < g.selections; selection += kBlockThreads) {
    const int other = group_of(g, backend, selection);
    bounds += {other < group, other <= group};
  }
  bounds = ThreadGroup{kBlockThreads, 1, static_cast<int>(threadIdx.x)}.combine(bounds, Plus{});
  const int begin = bounds[0], end = bounds[1];
  for (int selection = threadIdx.x; selection < g.selections; selection += kBlockThreads) {
    if (group_of(g, backend, selection) == group) order[begin + atomicAdd(&listed, 1)] = selection;
  }
  // With one tile to spare for each group, their places need no running sum.
  for (int tile = threadIdx.x; tile <= end / tile_rows - begin / tile_rows; tile += kBlockThreads) {
    const int first = begin + tile * tile_rows;
    tiles[begin / tile_rows + group + tile] = {group, first, max(0, min(tile_rows, end - first))};
  }
}

// Split floats take too many registers for the largest tile.
template <class T, int kRows>
using Tiling = sm80::Stages<kRows, kIsNarrowFloat<T> ? kRows : 64>;

// Copies one thread's share of each step into a stage: the rows of x, and below them those of the matrix.
template <class T, int kM, int kN>
class Copier {
 public:
  __device__ Copier(const GroupedGemm& g, const Tile& tile, const int* selections, int first_column)
      : g_(g),
        x_rows_(generate<kM / kThreadsDown>(
            [&](int i) { return row_of(i) < tile.rows ? row_of_x<T>(g, selections[row_of(i)]) : nullptr; })),
        first_row_(tile.group * g.n + first_column),
        last_row_((tile.group + 1) * g.n - 1) {}

  __device__ void copy(char* stage, int first_k) const {
    const int vector = threadIdx.x % kThreadsAcross, k = first_k + vector * kLanes<T>;
    const bool is_there = k < g_.k;
    const int column = is_there ? k : 0;
    char* const x = stage + swizzled_offset(row_of(0), vector * kVectorBytes);
    char* const w = x + kM * kRowBytes;
    GRAVEN_UNROLL
    for (int i = 0; i < kM / kThreadsDown; ++i) {
      const bool has_row = x_rows_[i] != nullptr;
      copy_async(shared_address(x + i * kStride), has_row ? x_rows_[i] + column : g_.x, is_there && has_row);
    }
    // Beyond the matrix, its last row repeats.
    const auto matrix_row = [&](int i) -> int64_t { return min(first_row_ + row_of(i), last_row_); };
    if (g_.floats != nullptr) {
      GRAVEN_UNROLL
      for (int i = 0; i < kN / kThreadsDown; ++i) {
        copy_async(shared_address(w + i * kStride),
                   static_cast<const T*>(g_.floats) + matrix_row(i) * g_.k + column, is_there);
      }
    } else {
#pragma unroll 4
      for (int i = 0; i < kN / kThreadsDown; ++i) {
        const auto weights = load_weights<kLanes<T>>(g_.quantized, matrix_row(i), column);
        store<T>(w + i * kStride, 0, is_there ? weights : splat<kLanes<T>>(0.F));
      }
    }
  }

 private:
  static constexpr int kStride = kThreadsDown * kRowBytes;

  __device__ static int row_of(int i) { return i * kThreadsDown + threadIdx.x / kThreadsAcross; }

  const GroupedGemm& g_;
  Vector<const T*, kM / kThreadsDown> x_rows_;
  int first_row_, last_row_;
};

// A thread keeps to N columns, and goes down the rows.
template <class T, class Tiles, int N>
__device__ void store_rows(const GroupedGemm& g, int rows, const int* selections, int first_column,
                           const float* sums) {
  constexpr int kAcross = Tiles::kN / N;
  const int column = threadIdx.x % kAcross * N;
  if (first_column + column >= g.n) return;
  for (int row = threadIdx.x / kAcross; row < rows; row += kThreads / kAcross) {
    store<T>(g.y, int64_t{selections[row]} * g.n + first_column + column,
             load<float, N>(sums, row * Tiles::kSumsStride + column));
  }
}

template <class T, class Tiles>
__global__ void __launch_bounds__(kThreads, 2)
    tiles_kernel(const __grid_constant__ GroupedGemm g, int strips, const Tile* tiles, const int* order) {
  constexpr int kM = Tiles::kM, kN = Tiles::kN, kStepK = kRowBytes / sizeof(T);
  static_assert(Tiles::kSumsBytes <= Tiles::kCount * Tiles::kBytes);
  extern __shared__ __align__(kRowBytes) char shared[];
  await_inputs();
  const Tile tile = tiles[blockIdx.x / strips];
  if (tile.rows == 0) return;
  const int* const selections = order + tile.first;
  const int first_column = blockIdx.x % strips * kN, steps = (g.k + kStepK - 1) / kStepK;
  const Copier<T, kM, kN> copier(g, tile, selections, first_column);
  const Tiles stages{shared};

  const int warp = threadIdx.x / kWarp, first_row = warp / 2 * (kM / 2);
  const sm80::WarpTile<T, kM / 2, kN / 2> own(first_row, warp % 2 * (kN / 2));
  const auto copy = [&](int step) { copier.copy(stages.rows(step), step * kStepK); };
  const float* const sums = stages.multiply(own, steps, copy, first_row < tile.rows);
  g.n % 4 == 0 ? store_rows<T, Tiles, 4>(g, tile.rows, selections, first_column, sums)
               : store_rows<T, Tiles, 1>(g, tile.rows, selections, first_column, sums);
}

template <class T, class Tiles>
void launch_tiles(const Queue& queue, const GroupedGemm& g, void* workspace) {
  const int count = g.tiles(Tiles::kM), strips = blocks_for(g.n, Tiles::kN);
  Tile* const tiles = static_cast<Tile*>(workspace);
  int* const order = reinterpret_cast<int*>(tiles + count);
  launch(queue, sort_kernel, {dim3(g.groups)}, g, Backend{queue.fault}, int{Tiles::kM}, tiles, order);
  launch(queue, tiles_kernel<T, Tiles>, {dim3(count * strips), kThreads, Tiles::kCount * Tiles::kBytes}, g,
         strips, static_cast<const Tile*>(tiles), static_cast<const int*>(order));
}

}  // namespace

void multiply_tiles(const Queue& queue, const GroupedGemm& gemm, int tile_rows, void* workspace) {
  visit_short_float(gemm.dtype, [&]<class T>(T) {
    (tile_rows == 64 ? launch_tiles<T, Tiling<T, 64>> : launch_tiles<T, Tiling<T, 128>>)(queue, gemm,
                                                                                         workspace);
  });
}

}  // namespace graven::dnn::cuda
