// A block keeps to 64 channels. One thread has the copy engine move boxes of cells in and out, which takes
// care of padding and edges. Each other warp has 8 channels, and multiplies 16 columns at a time by a tap as
// a diagonal matrix: seven eighths of that work are wasted, but it needs no conversions and leaves the other
// units to the activation.
#include "dnn/cuda/kernels/bulk_copy.cuh"
#include "dnn/cuda/kernels/depthwise_boxes.h"
#include "dnn/cuda/kernels/divisor.cuh"
#include "dnn/cuda/kernels/epilogue.cuh"
#include "dnn/cuda/kernels/launch.cuh"
#include "dnn/cuda/kernels/shared_memory.cuh"
#include "dnn/cuda/kernels/warp_matrix.cuh"

namespace graven::dnn::cuda {
namespace {

constexpr int kRows = DepthwiseBox::kRows, kColumns = 16, kChannels = 64,
              kCellBytes = kChannels * sizeof(__half);
constexpr int kSwizzleBytes = 8 * kCellBytes;
constexpr int kWarps = kChannels / kLanes<__half>, kThreads = 32 * (kWarps + 1), kResidents = 2,
              kMaxStages = 4;

constexpr DepthwiseBox box_for(int taps, int samples) {
  const int columns = kColumns / samples;
  return {samples, columns, kRows + taps - 1, columns + taps - 1};
}

template <int kTapCount, int kSamples>
struct Stencil {
  static constexpr int kTaps = kTapCount;
  static constexpr DepthwiseBox box() { return box_for(kTaps, kSamples); }
};

struct Boxes {
  CUtensorMap x, y;
  DepthwiseBox box;
  Divisor slabs, across, down;
  int count, per_round;  // Of one slab's boxes.
  int channels, pad_top, pad_left;
  int stages, in_bytes, stage_bytes;
  bool flipped;
  Epilogue epilogue;
  const __half* w;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int kChunk = kLanes<__half>, kSums = kRows * 4;

// A block's boxes, and its place in the ring. Shared memory holds the stages, then their barriers.
struct Walk {
  __device__ Walk(const Boxes& boxes, uint32_t shared) : b(boxes), ring(shared), box(blockIdx.x) {
    slab = b.slabs.take(box) * kChannels;
  }

  __device__ uint32_t cells(int index) const { return ring + index * b.stage_bytes; }
  __device__ Barrier filled(int index) const { return {cells(b.stages) + index * Barrier::kBytes}; }
  __device__ Barrier computed(int index) const { return filled(kMaxStages + index); }

  __device__ void advance() {
    box += b.per_round;
    if (++stage < b.stages) return;
    stage = 0;
    parity ^= 1;
  }

  const Boxes& b;
  uint32_t ring;
  int box, slab, stage = 0, parity = 0;
};

// The first result of a box.
struct Corner {
  int left, top, sample;

  __device__ Corner(const Boxes& b, int box) {
    left = b.across.take(box) * b.box.columns;
    top = b.down.take(box) * kRows;
    sample = box * b.box.samples;
  }
};

__device__ void move_boxes(const Boxes& b, Walk walk) {
  const auto fill = [&](int stage, int box) {
    if (box >= b.count) return;
    const Corner at(b, box);
    walk.filled(stage).arrive_expecting(b.in_bytes);
    copy_box(walk.cells(stage), b.x, walk.slab, at.left - b.pad_left, at.top - b.pad_top, at.sample,
             walk.filled(stage));
  };
  prefetch(b.x);
  prefetch(b.y);
  await_inputs();
  for (int stage = 0; stage < b.stages; ++stage) fill(stage, walk.box + stage * b.per_round);
  for (; walk.box < b.count; walk.advance()) {
    const Corner at(b, walk.box);
    walk.computed(walk.stage).await(walk.parity);
    store_box(walk.cells(walk.stage), b.y, walk.slab, at.left, at.top, at.sample);
    fill(walk.stage, walk.box + b.stages * b.per_round);
  }
}

// Where this warp's channels of a cell lie in a box, whose chunks are swizzled.
__device__ __forceinline__ int offset_of(int cell) {
  return cell * kCellBytes + (cell % 8U ^ threadIdx.x / 32) * kVectorBytes;
}

// A lane's addresses of the cells that follow one. The swizzle repeats after 8, so the rest are constant
// offsets.
class Cursor {
 public:
  __device__ explicit Cursor(int cell) : offsets_(generate<8>([&](int i) { return offset_of(cell + i); })) {}

  __device__ int operator[](int distance) const {
    return offsets_[distance % 8] + distance / 8 * kSwizzleBytes;
  }

 private:
  Vector<int, 8> offsets_;
};

// The 16 rows of a product are the columns of one sample, or 8 columns each of two. Sum i of a lane belongs
// to this one, to row i / 4 of the box, and to the first or second of the lane's two channels.
__device__ __forceinline__ int column_of_sum(int i) {
  return threadIdx.x % 32 / 4 + i % 4 / 2 * 8;
}

__device__ __forceinline__ int first_input(const DepthwiseBox& box, int column) {
  return column / box.columns * box.in_rows * box.in_columns + column % box.columns;
}

__device__ __forceinline__ __half weight(const Boxes& b, int taps, int channel, int tap) {
  return b.w[channel * taps + (b.flipped ? taps - 1 - tap : tap)];
}

// A lane's part of each diagonal matrix is its channel's tap beside a zero, or just zeros.
template <int kCount>
__device__ __forceinline__ Vector<uint32_t, kCount> diagonals(const Boxes& b, int first_channel) {
  const int row = threadIdx.x % 32 / 4;
  const uint32_t place = row / 2 != threadIdx.x % 4 ? 0 : 1U << row % 2 * 16;
  return generate<kCount>(
      [&](int tap) { return __half_as_ushort(weight(b, kCount, first_channel + row, tap)) * place; });
}

// A product takes two taps: side by side, or one above the other in the last column. `beside` and `below`
// give the upper half of the warp the second tap's cells. Each row of inputs is read once for all the rows of
// results.
template <class S>
__device__ __forceinline__ void convolve(float (&sums)[kRows][4],
                                         const Vector<uint32_t, S::kTaps * S::kTaps>& filter,
                                         const Cursor& beside, const Cursor& below, uint32_t cells) {
  constexpr DepthwiseBox kBox = S::box();
  GRAVEN_UNROLL
  for (int right = 0; right < S::kTaps; right += 2) {
    const bool is_last = right + 1 == S::kTaps;
    GRAVEN_UNROLL
    for (int i = 0; i < kBox.in_rows; ++i) {
      const uint32_t address = cells + (is_last ? below : beside)[i * kBox.in_columns + right];
      const Fragment x =
          is_last && i + 2 >= kBox.in_rows ? load_two_matrices(address) : load_matrices<false>(address);
      GRAVEN_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const int down = i - row, tap = down * S::kTaps + right, second = tap + (is_last ? S::kTaps : 1);
        if (down < 0 || down >= S::kTaps || (is_last && down % 2 == 1)) continue;
        second < S::kTaps* S::kTaps ? multiply(sums[row], x, filter[tap], filter[second])
                                    : multiply(sums[row], x, filter[tap]);
      }
    }
  }
}

// Times a zero, an input that is not finite spoils the other channels of its cells.
__device__ __forceinline__ bool is_spoilt(const float (&sums)[kRows][4]) {
  float probe = 0;
  GRAVEN_UNROLL
  for (int row = 0; row < kRows; ++row) probe += sums[row][0] + sums[row][2];
  return __any_sync(~0U, isnan(probe));
}

__device__ __noinline__ float plain_sum(const Boxes& b, int taps, const char* cells, int first_channel,
                                        int i) {
  const int channel = threadIdx.x % 4 * 2 + i % 2;
  const int corner = first_input(b.box, column_of_sum(i)) + i / 4 * b.box.in_columns;
  float sum = 0;
#pragma unroll 1
  for (int tap = 0; tap < taps * taps; ++tap) {
    sum += load<__half>(cells + offset_of(corner + tap / taps * b.box.in_columns + tap % taps), channel) *
           static_cast<float>(weight(b, taps * taps, first_channel + channel, tap));
  }
  return sum;
}

// Over the inputs, of which no other warp reads these chunks.
template <class S>
__device__ __forceinline__ void put_results(const float (&sums)[kRows][4], const Boxes& b, char* cells) {
  const auto results =
      activate<__half>(b.epilogue.activation, generate<kSums>([&](int i) { return sums[i / 4][i % 4]; }));
  cells += offset_of(column_of_sum(0));
  __syncwarp();
  GRAVEN_UNROLL
  for (int i = 0; i < kSums; i += 2) {
    const int distance = i / 4 * S::box().columns + i % 4 / 2 * (S::box().samples == 1 ? 8 : 8 * kRows);
    store<__half>(cells + distance * kCellBytes, threadIdx.x % 4 * 2,
                  Vector<float, 2>{results[i], results[i + 1]});
  }
}

template <class S>
__device__ __forceinline__ void compute_boxes(const Boxes& b, Walk walk, int channel, char* shared) {
  const auto filter = diagonals<S::kTaps * S::kTaps>(b, channel);
  const int corner = first_input(S::box(), threadIdx.x % 16);
  const Cursor beside(corner + threadIdx.x % 32 / 16),
      below(corner + threadIdx.x % 32 / 16 * S::box().in_columns);
  await_inputs();
  const auto bias = b.epilogue.bias != nullptr
                        ? load<__half, 2>(b.epilogue.bias, channel + threadIdx.x % 4 * 2)
                        : Vector<float, 2>{};
  for (; walk.box < b.count; walk.advance()) {
    char* cells = shared + walk.stage * b.stage_bytes;
    float sums[kRows][4];
    GRAVEN_UNROLL
    for (int i = 0; i < kSums; ++i) sums[i / 4][i % 4] = bias[i % 2];
    walk.filled(walk.stage).await(walk.parity);
    convolve<S>(sums, filter, beside, below, walk.cells(walk.stage));
    if (is_spoilt(sums)) {
      GRAVEN_UNROLL
      for (int i = 0; i < kSums; ++i)
        sums[i / 4][i % 4] = bias[i % 2] + plain_sum(b, S::kTaps, cells, channel, i);
    }
    put_results<S>(sums, b, cells);
    publish_to_copies();
    walk.computed(walk.stage).arrive();
  }
}

#endif

template <class S>
__global__ void __launch_bounds__(kThreads, kResidents)
    depthwise_boxes_kernel(const __grid_constant__ Boxes b) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(kSwizzleBytes) char shared[];
  const Walk walk(b, shared_address(shared));
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0),
            warps = min(kWarps, (b.channels - walk.slab) / kChunk);
  if (threadIdx.x < b.stages) {
    walk.filled(threadIdx.x).reset(1);
    walk.computed(threadIdx.x).reset(32 * warps);
    publish_to_copies();
  }
  __syncthreads();
  if (warp < warps) compute_boxes<S>(b, walk, walk.slab + warp * kChunk, shared);
  if (warp == kWarps && is_elected()) move_boxes(b, walk);
#endif
}

template <int kTaps>
auto kernel_for(const DepthwiseBox& box) {
  return box.samples == 1 ? depthwise_boxes_kernel<Stencil<kTaps, 1>>
                          : depthwise_boxes_kernel<Stencil<kTaps, 2>>;
}

}  // namespace

DepthwiseBox depthwise_box(const WindowGeometry& g) {
  return box_for(g.width.taps, g.width.out <= kColumns / 2 ? 2 : 1);
}

void run(const Queue& queue, const DepthwiseBoxes& c) {
  constexpr int kBarrierBytes = 2 * kMaxStages * Barrier::kBytes, kReservedBytes = 1024;
  const WindowGeometry& g = c.geometry;
  const DepthwiseBox box = depthwise_box(g);
  const int slabs = blocks_for(g.groups, kChannels), across = blocks_for(g.width.out, box.columns),
            down = blocks_for(g.height.out, kRows), count = across * down * blocks_for(g.batch, box.samples);
  const int in_bytes = box.samples * box.in_rows * box.in_columns * kCellBytes;
  const int stage_bytes = blocks_for(in_bytes, kSwizzleBytes) * kSwizzleBytes;
  const int per_round = std::clamp(queue.hardware.multiprocessors * kResidents / slabs, 1, count);
  const int room = (queue.hardware.shared_bytes / kResidents - kReservedBytes - kBarrierBytes) / stage_bytes;
  const int stages = std::min<int>({room, static_cast<int>(blocks_for(count, per_round)), kMaxStages});
  const Boxes b{c.x,
                c.y,
                box,
                Divisor(slabs),
                Divisor(across),
                Divisor(down),
                count,
                per_round,
                static_cast<int>(g.groups),
                static_cast<int>(g.height.pad_begin),
                static_cast<int>(g.width.pad_begin),
                stages,
                in_bytes,
                stage_bytes,
                c.flipped,
                c.epilogue,
                static_cast<const __half*>(c.w)};
  launch(queue, g.width.taps == 3 ? kernel_for<3>(box) : kernel_for<5>(box),
         {dim3(slabs * per_round), kThreads, stages * stage_bytes + kBarrierBytes}, b);
}

}  // namespace graven::dnn::cuda
