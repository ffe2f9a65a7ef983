// A block keeps to one strip of columns and walks down its tiles. One warp has the copy engine fill a ring
// of stages; four warps multiply them, and finish the results straight from their registers.
#include "dnn/cuda/kernels/bulk_copy.cuh"
#include "dnn/cuda/kernels/cluster.cuh"
#include "dnn/cuda/kernels/divisor.cuh"
#include "dnn/cuda/kernels/epilogue.cuh"
#include "dnn/cuda/kernels/implicit_gemm.h"
#include "dnn/cuda/kernels/launch.cuh"
#include "dnn/cuda/kernels/shared_memory.cuh"
#include "dnn/cuda/kernels/warpgroup.cuh"

namespace graven::dnn::cuda {
namespace {

constexpr int kWarps = 4, kMultipliers = 32 * kWarps, kThreads = kMultipliers + 32;
constexpr int kMaxStages = 12;

struct Axis {
  int stride, dilation, pad;
};

struct Gemm {
  CUtensorMap x;
  Divisor strips, out_width, out_height, steps_per_tap, taps_across;
  Axis height, width;
  int rows, columns, rows_per_round, step_bytes;
  int steps, steps_per_split, stages;
  bool is_pointwise;
  Epilogue epilogue;
  const char* w;
  __half* y;
};

template <int kRowCount, int kColumnCount>
struct Tile {
  static constexpr int kRows = kRowCount, kColumns = kColumnCount;
  static constexpr int kWindowBytes = kRows * kRowBytes, kFilterBytes = kColumns * kRowBytes;
  static constexpr int kStageBytes = kWindowBytes + kFilterBytes;
  static constexpr int kResidents = kRows * kColumns > 8192 ? 2 : kRows* kColumns > 4096 ? 3 : 4;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int kChunk = kLanes<__half>;

template <class T>
constexpr bool kIsSmall = T::kRows == 64 && T::kColumns <= 64;

// What one block works on, and its place in the ring. Shared memory holds stages, barriers, then partial
// sums.
template <class T>
struct Walk {
  __device__ Walk(const Gemm& g, uint32_t shared)
      : ring(shared), stages(g.stages), first_row(blockIdx.x), first_step(blockIdx.z * g.steps_per_split) {
    first_column = g.strips.take(first_row) * T::kColumns;
    first_row *= T::kRows;
    steps = max(0, min(g.steps_per_split, g.steps - first_step));
  }

  __device__ uint32_t windows(int index) const { return ring + index * T::kStageBytes; }
  __device__ uint32_t filters(int index) const { return windows(index) + T::kWindowBytes; }
  __device__ Barrier full(int index) const { return {windows(stages) + index * Barrier::kBytes}; }
  __device__ Barrier empty(int index) const { return full(kMaxStages + index); }

  __device__ void advance() {
    if (++stage < stages) return;
    stage = 0;
    ++lap;
  }

  uint32_t ring;
  int stages, first_row, first_step, first_column, steps;
  int stage = 0, lap = 0;
};

// The whole warp walks along, which lets the compiler keep the addresses in the uniform registers that copies
// need.
template <class T>
__device__ void fill_stages(const Gemm& g, Walk<T> walk) {
  const char* filters = g.w + int64_t{walk.first_step} * g.step_bytes + walk.first_column * kRowBytes;
  const auto copy_filters = [&](int step, int stage) {
    walk.full(stage).arrive_expecting(T::kStageBytes);
    copy_bytes(walk.filters(stage), filters + int64_t{step} * g.step_bytes, T::kFilterBytes,
               walk.full(stage));
  };
  const int early = min(walk.steps, walk.stages);
  for (int step = 0; step < early; ++step) {
    if (is_elected()) copy_filters(step, step);
  }
  // If each stage always serves the same step, its filters stay.
  const bool filters_stay = walk.steps > 0 && walk.stages % walk.steps == 0;
  int first_down = walk.first_step;
  const int first_part = g.steps_per_tap.take(first_down), first_right = g.taps_across.take(first_down);
  await_inputs();

  for (int row = walk.first_row; row < g.rows; row += g.rows_per_round) {
    int n = row, part = first_part, right = first_right, down = first_down;
    const int left = g.out_width.take(n) * g.width.stride - g.width.pad;
    const int top = g.out_height.take(n) * g.height.stride - g.height.pad;
    for (int step = 0; step < walk.steps; ++step, walk.advance()) {
      const Barrier full = walk.full(walk.stage);
      if (walk.lap > 0) walk.empty(walk.stage).await(~walk.lap & 1);
      __syncwarp();
      if (is_elected()) {
        if (walk.lap > 0 && filters_stay) {
          full.arrive_expecting(T::kWindowBytes);
        } else if (walk.lap > 0 || walk.stage >= early) {
          copy_filters(step, walk.stage);
        }
        g.is_pointwise ? copy_rows(walk.windows(walk.stage), g.x, part * kGemmDepthStep, row, full)
                       : copy_tap(walk.windows(walk.stage), g.x, part * kGemmDepthStep, left, top, n,
                                  right * g.width.dilation, down * g.height.dilation, full);
      }
      if (++part == g.steps_per_tap.value) part = 0, ++right;
      if (right == g.taps_across.value) right = 0, ++down;
    }
  }
}

// A thread's share of a tile: chunks of 8 channels, 32 channels apart, in rows 8 and 64 apart.
template <class T>
class Results {
 public:
  __device__ Results(const Gemm& g, int first_column)
      : g_(g), column_(first_column + threadIdx.x % 4 * kChunk) {
    GRAVEN_UNROLL
    for (int across = 0; across < kAcross; ++across) {
      const bool has_bias =
          g.epilogue.bias != nullptr && blockIdx.z == 0 && column_ + across * 32 < g.columns;
      bias_[across] = has_bias ? load_stored<__half, kChunk>(g.epilogue.bias, column_ + across * 32)
                               : Vector<__half, kChunk>{};
    }
  }

  // The sums start as the bias, and z is read while the tensor cores work if there are registers for it.
  __device__ void start(int first_row) {
    row_ = first_row + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    GRAVEN_UNROLL
    for (int i = 0; i < kChunks * kChunk; ++i)
      sum(i / kChunk, i % kChunk) = bias_[i / kChunk % kAcross][i % kChunk];
    if (kChunks <= kBatch && g_.epilogue.z != nullptr) read_z(0);
  }

  // A small tile's products are too short to hide their own latency, so the next start before they end.
  __device__ void multiply(Walk<T>& walk) {
    constexpr int kPending = kIsSmall<T> ? 1 : 0;
    const auto release = [&](int stage) {
      if (threadIdx.x % 32 == 0) walk.empty(stage).arrive();
    };
    int previous = -1;
    pin(sums_);
    for (int step = 0; step < walk.steps; ++step, walk.advance()) {
      walk.full(walk.stage).await(walk.lap & 1);
      start_products(sums_, walk.windows(walk.stage), walk.filters(walk.stage));
      await_products<kPending>();
      if (kPending == 0 || step > 0) release(kPending == 0 ? walk.stage : previous);
      previous = walk.stage;
    }
    await_products<0>();
    pin(sums_);
    if (kPending > 0 && previous >= 0) release(previous);
  }

  // Each warp's rows go to one block of the cluster, which adds them up. False for the warps that gave theirs
  // away.
  __device__ bool join(float4* partials) {
    constexpr int kQuads = T::kColumns / 8;
    const int warp = threadIdx.x / 32, owner = warp & (gridDim.z - 1);
    float4* own = partials + (gridDim.z == 2 ? warp & 2 : 0) * kQuads * 32 + threadIdx.x % 32;
    await_cluster();
    if (owner != blockIdx.z) {
      float4* theirs = in_block(own, owner) + blockIdx.z * kQuads * 32;
      GRAVEN_UNROLL
      for (int i = 0; i < kQuads; ++i)
        theirs[i * 32] = {sums_[0][4 * i], sums_[0][4 * i + 1], sums_[0][4 * i + 2], sums_[0][4 * i + 3]};
    }
    synchronize_cluster();
    if (owner != blockIdx.z) return false;
    for (int block = 0; block < gridDim.z; ++block) {
      if (block == owner) continue;
      GRAVEN_UNROLL
      for (int i = 0; i < kQuads; ++i) {
        const float4 part = own[(block * kQuads + i) * 32];
        sums_[0][4 * i] += part.x, sums_[0][4 * i + 1] += part.y, sums_[0][4 * i + 2] += part.z,
            sums_[0][4 * i + 3] += part.w;
      }
    }
    return true;
  }

  __device__ void finish() {
    if (g_.epilogue.z != nullptr) {
      GRAVEN_UNROLL
      for (int first = 0; first < kChunks; first += kBatch) {
        if (kChunks > kBatch) read_z(first);
        GRAVEN_UNROLL
        for (int i = 0; i < min(kBatch, kChunks) * kChunk; ++i)
          sum(first + i / kChunk, i % kChunk) += static_cast<float>(z_[i / kChunk][i % kChunk]);
      }
    }
    with_activation<__half>(g_.epilogue.activation, [&](auto activate) {
      GRAVEN_UNROLL
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        if (exists(chunk))
          store<__half>(g_.y, position(chunk),
                        generate<kChunk>([&](int i) { return activate(sum(chunk, i)); }));
      }
    });
  }

 private:
  static constexpr int kAcross = T::kColumns / 32, kChunks = T::kRows / 32 * kAcross, kBatch = 4;

  __device__ static int down(int chunk) { return chunk / kAcross / 2 * 64 + chunk / kAcross % 2 * 8; }
  __device__ bool exists(int chunk) const {
    return row_ + down(chunk) < g_.rows && column_ + chunk % kAcross * 32 < g_.columns;
  }
  __device__ int64_t position(int chunk) const {
    return int64_t{row_ + down(chunk)} * g_.columns + column_ + chunk % kAcross * 32;
  }
  __device__ float& sum(int chunk, int lane) {
    return sums_[chunk / kAcross / 2]
                [chunk % kAcross * 16 + lane / 2 * 4 + chunk / kAcross % 2 * 2 + lane % 2];
  }
  __device__ void read_z(int first) {
    GRAVEN_UNROLL
    for (int i = 0; i < min(kBatch, kChunks); ++i) {
      if (exists(first + i)) z_[i] = load_stored<__half, kChunk>(g_.epilogue.z, position(first + i));
    }
  }

  const Gemm& g_;
  int column_, row_;
  Vector<__half, kChunk> bias_[kAcross], z_[kBatch];
  float sums_[T::kRows / 64][T::kColumns / 2];
};

template <class T>
__device__ void multiply_stages(const Gemm& g, Walk<T> walk, float4* partials) {
  await_inputs();
  Results<T> results(g, walk.first_column);
  for (int row = walk.first_row; row < g.rows; row += g.rows_per_round) {
    results.start(row);
    results.multiply(walk);
    if (kIsSmall<T> && gridDim.z > 1 && !results.join(partials)) return;
    results.finish();
  }
}

#endif

constexpr int kBarrierBytes = 2 * kMaxStages * Barrier::kBytes;

template <class T>
__global__ void __launch_bounds__(kThreads, T::kResidents)
    implicit_gemm_kernel(const __grid_constant__ Gemm g) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(kSwizzleRows * kRowBytes) char shared[];
  const Walk<T> walk(g, shared_address(shared));
  if (const int lane = threadIdx.x - kMultipliers; lane >= 0 && lane < kMaxStages) {
    if (lane == 0) prefetch(g.x);
    walk.full(lane).reset(1);
    walk.empty(lane).reset(kWarps);
    publish_to_copies();
  }
  __syncthreads();
  // A block's shared memory may be written by the others only once it has started.
  if (gridDim.z > 1) arrive_in_cluster();
  if (__shfl_sync(~0U, threadIdx.x / 32, 0) < kWarps)
    return multiply_stages(g, walk,
                           reinterpret_cast<float4*>(shared + g.stages * T::kStageBytes + kBarrierBytes));
  fill_stages(g, walk);
  if (gridDim.z == 1) return;
  await_cluster();
  synchronize_cluster();
#endif
}

Axis axis_of(const WindowAxis& axis) {
  return {static_cast<int>(axis.stride), static_cast<int>(axis.dilation), static_cast<int>(axis.pad_begin)};
}

template <class T>
void launch_tiles(const Queue& queue, const ImplicitGemm& p) {
  const WindowGeometry& g = p.geometry;
  const int rows = g.batch * g.out_cells(), columns = g.out_channels, splits = p.tiling.splits;
  const int strips = blocks_for(columns, T::kColumns), tiles_down = blocks_for(rows, T::kRows);
  const int steps_per_tap = blocks_for(g.in_channels, kGemmDepthStep), steps = steps_per_tap * g.taps();
  const int steps_per_split = blocks_for(steps, splits);
  const int most_down = std::max(1, queue.hardware.multiprocessors * T::kResidents / strips);
  const int rounds = splits > 1 ? 1 : blocks_for(tiles_down, most_down),
            blocks_down = blocks_for(tiles_down, rounds);

  // Even a lone block leaves half of the memory to the next kernel, which can then start early.
  const int residents = std::clamp<int>(
      blocks_for(blocks_down * strips * splits, queue.hardware.multiprocessors), 2, T::kResidents);
  const int other_bytes =
      kBarrierBytes + (splits > 1 ? std::max(splits, kWarps) * 16 * T::kColumns * sizeof(float) : 0);
  const int room = (queue.hardware.shared_bytes / residents - 1024 - other_bytes) / T::kStageBytes;
  int stages = std::min({std::max(room, 2), kMaxStages, steps_per_split * rounds});
  if (stages > steps_per_split) stages -= stages % steps_per_split;

  const Gemm gemm{p.x,
                  Divisor(strips),
                  Divisor(g.width.out),
                  Divisor(g.height.out),
                  Divisor(steps_per_tap),
                  Divisor(g.width.taps),
                  axis_of(g.height),
                  axis_of(g.width),
                  rows,
                  columns,
                  blocks_down * T::kRows,
                  static_cast<int>(blocks_for(columns, kMaxGemmColumns) * kMaxGemmColumns * kRowBytes),
                  steps,
                  steps_per_split,
                  stages,
                  p.is_pointwise,
                  p.epilogue,
                  static_cast<const char*>(p.w),
                  static_cast<__half*>(p.y)};
  const dim3 blocks(blocks_down * strips, 1, splits);
  launch(queue, implicit_gemm_kernel<T>, {blocks, kThreads, stages * T::kStageBytes + other_bytes, blocks.z},
         gemm);
}

template <int kRows>
void choose_columns(const Queue& queue, const ImplicitGemm& gemm) {
  if (gemm.tiling.columns == 32) return launch_tiles<Tile<kRows, 32>>(queue, gemm);
  if (gemm.tiling.columns == 64) return launch_tiles<Tile<kRows, 64>>(queue, gemm);
  launch_tiles<Tile<kRows, 128>>(queue, gemm);
}

}  // namespace

void run(const Queue& queue, const ImplicitGemm& gemm) {
  (gemm.tiling.rows == 64 ? choose_columns<64> : choose_columns<128>)(queue, gemm);
}

}  // namespace graven::dnn::cuda
