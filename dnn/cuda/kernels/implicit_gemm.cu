#include "dnn/cuda/kernels/divisor.cuh"
#include "dnn/cuda/kernels/epilogue.cuh"
#include "dnn/cuda/kernels/implicit_gemm.h"
#include "dnn/cuda/kernels/launch.cuh"
#include "dnn/cuda/kernels/shared_memory.cuh"
#include "dnn/cuda/kernels/warpgroup.cuh"

namespace graven::dnn::cuda {
namespace {

constexpr int kChunk = kLanes<__half>, kChunksPerRow = kGemmDepthStep / kChunk;

struct Axis {
  int in, stride, dilation, pad;
};

struct Gemm {
  Divisor column_tiles, out_width, out_height, channel_chunks, taps_across;
  Axis height, width;
  int rows, columns, depth, channels;
  int steps_per_split;
  bool has_taps;
  Epilogue epilogue;
  const __half *x, *w;
  __half* y;
};

template <int kRowCount, int kColumnCount>
struct Tile {
  static constexpr int kRows = kRowCount, kColumns = kColumnCount;
  static constexpr int kThreads = 2 * kRows;
  static constexpr int kRowsPerPass = kThreads / kChunksPerRow;
  static constexpr int kStageBytes = (kRows + kColumns) * kRowBytes;
  static constexpr int kStages = (96 << 10) / kStageBytes;  // Two blocks fit a multiprocessor.
  static constexpr int kSumStride = kColumns + 8;
  static constexpr int kAlignment = kSwizzleRows * kRowBytes;

  static int shared_bytes(int steps) {
    return std::max<int>(std::min(steps, kStages) * kStageBytes, kRows * kSumStride * sizeof(float)) +
           kAlignment;
  }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Fills the stages. A thread copies the same chunk of several rows; a row of x is the window of one output
// cell.
template <class T>
class Loader {
 public:
  __device__ Loader(const Gemm& g, uint32_t stages, int first_row, int first_column)
      : g_(g),
        own_(stages + swizzled(threadIdx.x / kChunksPerRow, threadIdx.x % kChunksPerRow)),
        first_chunk_(blockIdx.z * g.steps_per_split * kChunksPerRow + threadIdx.x % kChunksPerRow),
        column_(first_column + threadIdx.x / kChunksPerRow) {
    GRAVEN_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      int n = first_row + pass * T::kRowsPerPass + threadIdx.x / kChunksPerRow;
      const bool exists = n < g.rows;
      const int left = g.out_width.take(n) * g.width.stride - g.width.pad;
      const int top = g.out_height.take(n) * g.height.stride - g.height.pad;
      windows_[pass] = {exists ? top : INT32_MIN, left,
                        exists ? ((n * g.height.in + top) * g.width.in + left) * g.channels : 0};
    }
  }

  __device__ void load_filters(int step, int stage) const {
    const int k = (first_chunk_ + step * kChunksPerRow) * kChunk;
    GRAVEN_UNROLL
    for (int row = 0; row < T::kColumns; row += T::kRowsPerPass) {
      const bool present = k < g_.depth && column_ + row < g_.columns;
      copy_async(own_ + stage * T::kStageBytes + (T::kRows + row) * kRowBytes,
                 g_.w + (present ? (column_ + row) * g_.depth + k : 0), present);
    }
  }

  __device__ void load_windows(int step, int stage) const {
    int tap = first_chunk_ + step * kChunksPerRow;
    const bool within_depth = tap * kChunk < g_.depth;
    const int channel = g_.channel_chunks.take(tap) * kChunk;
    const int right = g_.taps_across.take(tap) * g_.width.dilation, down = tap * g_.height.dilation;
    const int offset = (down * g_.width.in + right) * g_.channels + channel;
    GRAVEN_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const Window& window = windows_[pass];
      const bool present = within_depth && static_cast<unsigned>(window.top + down) < g_.height.in &&
                           static_cast<unsigned>(window.left + right) < g_.width.in;
      const uint32_t to = own_ + stage * T::kStageBytes + pass * T::kRowsPerPass * kRowBytes;
      const __half* from = g_.x + (present ? window.offset + offset : 0);
      g_.has_taps ? copy_async<true>(to, from, present) : copy_async(to, from, present);
    }
  }

 private:
  static constexpr int kPasses = T::kRows / T::kRowsPerPass;
  struct Window {
    int top, left, offset;
  };

  const Gemm& g_;
  uint32_t own_;
  int first_chunk_, column_;
  Window windows_[kPasses];
};

// Turns sums into results. They pass through shared memory, so that each thread gets whole chunks of a row,
// and the blocks of a split tile can add up each other's.
template <class T>
class Finisher {
 public:
  __device__ Finisher(const Gemm& g, int first_row, int first_column)
      : g_(g),
        row_(threadIdx.x / kAcross),
        column_(threadIdx.x % kAcross * kChunk),
        rows_left_(first_column + column_ < g.columns ? g.rows - first_row - row_ : 0),
        channel_(first_column + column_),
        position_(int64_t{first_row + row_} * g.columns + channel_) {}

  // Early, so that the reads are over by the time that they are needed.
  __device__ void fetch_terms() {
    if (g_.epilogue.bias != nullptr && rows_left_ > 0)
      bias_ = load_stored<__half, kChunk>(g_.epilogue.bias, channel_);
    GRAVEN_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      if (g_.epilogue.z != nullptr && is_own(pass))
        z_[pass] = load_stored<__half, kChunk>(g_.epilogue.z, position(pass));
    }
  }

  __device__ void write(const float (&sums)[T::kColumns / 2], float* shared) const {
    float* own =
        shared + (threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4) * T::kSumStride + threadIdx.x % 4 * 2;
    __syncthreads();
    GRAVEN_UNROLL
    for (int i = 0; i < T::kColumns / 2; i += 2)
      *reinterpret_cast<float2*>(own + i % 4 * 4 * T::kSumStride + i / 4 * 8) = {sums[i], sums[i + 1]};
    gridDim.z > 1 ? synchronize_cluster() : __syncthreads();
    const auto bias = widen(bias_);
    GRAVEN_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      if (!is_own(pass)) continue;
      const auto* part = reinterpret_cast<const Vector<float, kChunk>*>(
          shared + (row_ + pass * kDown) * T::kSumStride + column_);
      auto total = bias;
      if (gridDim.z == 1) {
        total += *part;
      } else {
#pragma unroll 4
        for (int block = 0; block < gridDim.z; ++block) total += *in_block(part, block);
      }
      if (g_.epilogue.z != nullptr) total += widen(z_[pass]);
      store<__half>(g_.y, position(pass), activate<__half>(g_.epilogue.activation, total));
    }
    if (gridDim.z > 1) synchronize_cluster();
  }

 private:
  static constexpr int kAcross = T::kColumns / kChunk, kDown = T::kThreads / kAcross,
                       kPasses = T::kRows / kDown;

  // The blocks of a split tile take turns, a warp's rows at a time. Their count is a power of two.
  __device__ bool is_own(int pass) const {
    return pass * kDown < rows_left_ &&
           ((pass * T::kThreads + threadIdx.x) / 32 & (gridDim.z - 1)) == blockIdx.z;
  }
  __device__ int64_t position(int pass) const { return position_ + pass * kDown * g_.columns; }

  const Gemm& g_;
  int row_, column_, rows_left_, channel_;
  int64_t position_;
  Vector<__half, kChunk> bias_{}, z_[kPasses];
};

#endif

template <class T>
__global__ void __launch_bounds__(T::kThreads, 2) implicit_gemm_kernel(const __grid_constant__ Gemm g) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ char unaligned[];
  char* shared = unaligned + (-shared_address(unaligned) & (T::kAlignment - 1));
  const uint32_t stages = shared_address(shared);
  int row_tile = blockIdx.x;
  const int first_column = g.column_tiles.take(row_tile) * T::kColumns, first_row = row_tile * T::kRows;
  const int steps = g.steps_per_split;
  const Loader<T> loader(g, stages, first_row, first_column);
  Finisher<T> finisher(g, first_row, first_column);
  constexpr int kAhead = T::kStages - 1;
  constexpr bool kHasSpareRegisters = T::kColumns < 128;

  for (int step = 0; step < min(steps, kAhead); ++step) loader.load_filters(step, step);
  await_inputs();
#pragma unroll 1
  for (int step = 0; step < kAhead; ++step) {
    if (step < steps) loader.load_windows(step, step);
    commit_copies();
  }
  if (kHasSpareRegisters) finisher.fetch_terms();

  float sums[T::kColumns / 2] = {};
  for (int step = 0, stage = 0, free_stage = kAhead; step < steps; ++step) {
    await_copies<kAhead - 1>();
    publish_tiles();
    __syncthreads();
    const uint32_t tiles = stages + stage * T::kStageBytes;
    start_products(sums, tiles + threadIdx.x / 128 * 64 * kRowBytes, tiles + T::kRows * kRowBytes);
    if (step + kAhead < steps) {
      loader.load_filters(step + kAhead, free_stage);
      loader.load_windows(step + kAhead, free_stage);
    }
    commit_copies();
    await_products(sums);
    free_stage = stage;
    stage = stage == kAhead ? 0 : stage + 1;
  }
  if (!kHasSpareRegisters) finisher.fetch_terms();
  finisher.write(sums, reinterpret_cast<float*>(shared));
#endif
}

Axis axis_of(const WindowAxis& axis) {
  return {static_cast<int>(axis.in), static_cast<int>(axis.stride), static_cast<int>(axis.dilation),
          static_cast<int>(axis.pad_begin)};
}

template <class T>
void launch_tiles(const Queue& queue, const Convolution& c, unsigned splits) {
  const WindowGeometry& g = c.geometry;
  const int rows = g.batch * g.out_cells(), depth = g.taps() * g.in_channels;
  const unsigned column_tiles = blocks_for(g.out_channels, T::kColumns);
  const int steps = blocks_for(depth, kGemmDepthStep * splits);
  const Gemm gemm{Divisor(column_tiles),
                  Divisor(g.width.out),
                  Divisor(g.height.out),
                  Divisor(g.in_channels / kChunk),
                  Divisor(g.width.taps),
                  axis_of(g.height),
                  axis_of(g.width),
                  rows,
                  static_cast<int>(g.out_channels),
                  depth,
                  static_cast<int>(g.in_channels),
                  steps,
                  g.taps() > 1,
                  c.epilogue,
                  static_cast<const __half*>(c.x),
                  static_cast<const __half*>(c.w),
                  static_cast<__half*>(c.y)};
  const dim3 blocks(blocks_for(rows, T::kRows) * column_tiles, 1, splits);
  launch(queue, implicit_gemm_kernel<T>, {blocks, T::kThreads, T::shared_bytes(steps), splits}, gemm);
}

template <int kRows>
void choose_columns(const Queue& queue, const Convolution& c, const GemmTiling& tiling) {
  if (tiling.columns == 32) return launch_tiles<Tile<kRows, 32>>(queue, c, tiling.splits);
  if (tiling.columns == 64) return launch_tiles<Tile<kRows, 64>>(queue, c, tiling.splits);
  launch_tiles<Tile<kRows, 128>>(queue, c, tiling.splits);
}

}  // namespace

void run_implicit_gemm(const Queue& queue, const Convolution& c, const GemmTiling& tiling) {
  (tiling.rows == 64 ? choose_columns<64> : choose_columns<128>)(queue, c, tiling);
}

void run(const Queue& queue, const ChannelPadding& p) {
  const Divisor quads_per_cell(p.to_channels / 4), width(p.to_width);
  for_each(queue, p.rows * p.to_width * p.to_channels / 4, [=] __device__(int64_t index) {
    int row = static_cast<int>(index);
    const int channel = quads_per_cell.take(row) * 4, cell = width.take(row) - p.left;
    const int64_t start = (int64_t{row} * p.from_width + cell) * p.from_channels + channel;
    store<__half>(p.to, index * 4, generate<4>([&](int i) {
                    const bool present = cell >= 0 && cell < p.from_width && channel + i < p.from_channels;
                    return present ? load<__half>(p.from, start + i) : 0.F;
                  }));
  });
}

}  // namespace graven::dnn::cuda
