// A block makes one tile of y. Its threads gather the windows themselves, since TMA could only
// pad with zeros, and the padding here is the zero point.
#include "dnn/cuda/common/divisor.cuh"
#include "dnn/cuda/common/shared_memory.cuh"
#include "dnn/cuda/launch.cuh"
#include "dnn/cuda/quantized/gemm.h"
#include "dnn/cuda/quantized/mma.cuh"
#include "dnn/cuda/quantized/requantize.cuh"

namespace graven::dnn::cuda {
namespace {

constexpr int kThreads = 128, kStages = 3, kChunksPerRow = kStepBytes / kVectorBytes;

struct Gemm : IntegerGemm {
  Divisor strips, out_width, out_height, chunks_per_tap, taps_across;
  int rows, columns;            // Of one GEMM.
  int down_bytes, right_bytes;  // From tap to tap.
  bool is_batched, gives_vectors;
  ByteSteps byte_steps;
};

template <class Instructions, int kTilesDown, int kTilesAcross>
struct Tile : Instructions {
  static constexpr int kDown = kTilesDown, kAcross = kTilesAcross;
  static constexpr int kRows = 64 * kDown, kColumns = 64 * kAcross;
  static constexpr int kStageBytes = (kDown + kAcross) * kTileBytes;
  static constexpr int kResidents = kDown * kAcross == 4 ? 2 : kDown * kAcross == 2 ? 4 : 6;
  static constexpr int kSumPitch = kColumns + 4;
};

// The window of one row of the GEMM.
struct alignas(8) Window {
  int corner;       // In x.
  uint32_t inside;  // A bit for each row of taps that is in the image, then one for each column.
};

// The stages follow this in shared memory.
struct alignas(kSwizzleRows* kRowBytes) Tables {
  Window windows[128];
  float scales[128];
  int offsets[128];  // The bias, and what the zero point of x adds to the sum.
};

__device__ uint32_t taps_inside(const WindowAxis& axis, int first) {
  uint32_t bits = 0;
  for (int tap = 0, taps = axis.taps, dilation = axis.dilation; tap < taps; ++tap, first += dilation)
    bits |= uint32_t{static_cast<unsigned>(first) < static_cast<unsigned>(axis.in)} << tap;
  return bits;
}

__device__ Window window_of(const Gemm& g, int row) {
  const WindowAxis &height = g.geometry.height, &width = g.geometry.width;
  const int left = g.out_width.take(row) * static_cast<int>(width.stride) - static_cast<int>(width.pad_begin);
  const int top =
      g.out_height.take(row) * static_cast<int>(height.stride) - static_cast<int>(height.pad_begin);
  return {((row * static_cast<int>(height.in) + top) * static_cast<int>(width.in) + left) * g.filter.channels,
          taps_inside(height, top) | taps_inside(width, left) << kMostTapsPerAxis};
}

template <class T>
class Block {
 public:
  __device__ Block(const Gemm& g, Tables& tables) : g_(g), tables_(tables), first_row_(blockIdx.x) {
    const int strip = g.strips.take(first_row_);
    first_column_ = strip * T::kColumns;
    first_row_ *= T::kRows;
    x_ = static_cast<const char*>(g.x) + g.filter.first_channel(strip);
    w_ = g.w;
    if (g.is_batched) {
      x_ += g.filter.given.x_sample(blockIdx.y) * g.geometry.in_pixels() * g.filter.channels;
      w_ += g.filter.given.filter_of(blockIdx.y) * g.filter.bytes();
    }
    if (threadIdx.x < T::kRows)
      tables.windows[threadIdx.x] = window_of(g, min(first_row_ + threadIdx.x, g.rows - 1));
  }

  template <bool kSigned>
  __device__ void multiply() {
    for (int step = 0; step < kStages - 1; ++step) load(step, step);
    read_columns();
    if (kReadsZEarly) read_z(0);
    for (int step = 0, stage = 0; step < g_.filter.steps;
         ++step, stage = stage + 1 == kStages ? 0 : stage + 1) {
      await_copies<kStages - 2>();
      T::publish();
      __syncthreads();
      T::template multiply<kSigned>(sums_, rows_at(stage), filters_at(stage),
                                    [&] { load(step + kStages - 1, stage == 0 ? kStages - 1 : stage - 1); });
    }
  }

  // Straight from the registers.
  __device__ void finish_vectors() {
    GRAVEN_UNROLL
    for (int across = 0; across < T::kAcross; ++across) {
      if (!kReadsZEarly || across > 0) read_z(across);
      const auto scales =
          reinterpret_cast<const Vector<float, kVectorBytes>&>(tables_.scales[column(across)]);
      const auto offsets =
          reinterpret_cast<const Vector<int, kVectorBytes>&>(tables_.offsets[column(across)]);
      GRAVEN_UNROLL
      for (int down = 0; down < kRowsPerThread; ++down) {
        const auto values = generate<kVectorBytes>([&](int i) {
          return __fmul_rn(static_cast<float>(sum(down, across, i) + offsets[i]), scales[i]);
        });
        const ByteVector quantized = g_.byte_steps.finish(values, z_[down]);
        if (exists(row(down), column(across)))
          static_cast<uint4*>(g_.y)[position(row(down), column(across)) / kVectorBytes] =
              reinterpret_cast<const uint4&>(quantized);
      }
    }
  }

  // Through shared memory, so that neighbouring threads get neighbouring elements.
  __device__ void finish_elements() {
    int* staged = reinterpret_cast<int*>(&tables_ + 1);
    __syncthreads();
    GRAVEN_UNROLL
    for (int i = 0; i < kRowsPerThread * T::kAcross * kVectorBytes; ++i) {
      const int down = i / kVectorBytes / T::kAcross, across = i / kVectorBytes % T::kAcross;
      staged[row(down) * T::kSumPitch + column(across) + i % kVectorBytes] =
          sum(down, across, i % kVectorBytes);
    }
    __syncthreads();
    const int at = threadIdx.x % T::kColumns;
    const ResultIo io{g_.steps, g_.z, g_.y};
    // Several addends are on their way before the first result is stored.
    constexpr int kTogether = 8, kStep = kThreads / T::kColumns;
    for (int first = threadIdx.x / T::kColumns; first < T::kRows && exists(first, at);
         first += kTogether * kStep) {
      const auto addends = generate<kTogether>([&](int i) {
        return exists(first + i * kStep, at)
                   ? portable::addend_of(io, position(first + i * kStep, at), g_.steps)
                   : 0;
      });
      // Not unrolled, since each copy would hold every activation.
      _Pragma("unroll 1") for (int i = 0, down = first; i < kTogether; ++i, down += kStep) {
        if (exists(down, at))
          portable::store_result(io, position(down, at), g_.steps,
                                 staged[down * T::kSumPitch + at] + tables_.offsets[at], tables_.scales[at],
                                 addends[i]);
      }
    }
  }

 private:
  static constexpr int kRowsPerThread = 2 * T::kDown;
  static constexpr bool kReadsZEarly = T::kAcross == 1;

  __device__ uint32_t rows_at(int stage) const {
    return shared_address(&tables_ + 1) + stage * T::kStageBytes;
  }
  __device__ uint32_t filters_at(int stage) const { return rows_at(stage) + T::kDown * kTileBytes; }

  // A thread's share of the tile.
  __device__ static int row(int down) {
    return down / 2 * 64 + down % 2 * 8 + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  }
  __device__ static int column(int across) { return across * 64 + threadIdx.x % 4 * kVectorBytes; }
  __device__ int sum(int down, int across, int i) const {
    return sums_[down / 2][across][i / 2 * 4 + down % 2 * 2 + i % 2];
  }

  __device__ bool exists(int row, int column) const {
    return first_row_ + row < g_.rows && first_column_ + column < g_.columns;
  }
  __device__ uint64_t position(int row, int column) const {
    return (uint64_t{blockIdx.y} * g_.rows + first_row_ + row) * g_.columns + first_column_ + column;
  }

  // Beyond the depth the weights are zero, so whatever lies in the rows there does no harm.
  __device__ void load(int step, int stage) const {
    if (step < g_.filter.steps) {
      const int8_t* filters = w_ + (int64_t{step} * g_.filter.columns + first_column_) * kStepBytes;
      GRAVEN_UNROLL
      for (int i = 0; i < T::kColumns * kChunksPerRow; i += kThreads)
        copy_async(filters_at(stage) + (i + threadIdx.x) * kVectorBytes,
                   filters + (i + threadIdx.x) * kVectorBytes, true);
      int down = step * kChunksPerRow + threadIdx.x % kChunksPerRow;
      const int channel = g_.chunks_per_tap.take(down) * kVectorBytes, right = g_.taps_across.take(down);
      if (down < g_.geometry.height.taps)
        load_tap(stage, x_ + (down * g_.down_bytes + right * g_.right_bytes + channel),
                 1U << down | 1U << (right + kMostTapsPerAxis));
    }
    commit_copies();
  }

  __device__ void load_tap(int stage, const char* tap, uint32_t bits) const {
    const int first = threadIdx.x / kChunksPerRow;
    const uint32_t start =
        rows_at(stage) + first * kStepBytes + (threadIdx.x % kChunksPerRow ^ first % 8) * kVectorBytes;
    const uint32_t padding = static_cast<uint8_t>(g_.steps.x.zero_point) * 0x01010101U;
    GRAVEN_UNROLL
    for (int i = 0; i < T::kRows; i += kThreads / kChunksPerRow) {
      const Window window = tables_.windows[first + i];
      if ((window.inside & bits) == bits) {
        copy_async(start + i * kStepBytes, tap + window.corner, true);
      } else {
        asm volatile("st.shared.v4.b32 [%0], {%1, %1, %1, %1};" ::"r"(start + i * kStepBytes), "r"(padding)
                     : "memory");
      }
    }
  }

  __device__ void read_columns() {
    const int at = first_column_ + threadIdx.x;
    if (threadIdx.x >= T::kColumns || at >= g_.columns) return;
    tables_.scales[threadIdx.x] = g_.steps.x.scale * g_.weight_scales[at];
    tables_.offsets[threadIdx.x] =
        g_.bias[at] - g_.steps.x.zero_point * reinterpret_cast<const int*>(w_ + g_.filter.sums_offset())[at];
  }

  __device__ void read_z(int across) {
    if (!g_.gives_vectors || !g_.byte_steps.has_z()) return;
    GRAVEN_UNROLL
    for (int down = 0; down < kRowsPerThread; ++down) {
      if (exists(row(down), column(across)))
        z_[down] = load_stored<uint32_t, 4>(g_.z, position(row(down), column(across)) / 4);
    }
  }

  const Gemm& g_;
  Tables& tables_;
  int first_row_, first_column_;
  const char* x_;
  const int8_t* w_;
  int sums_[T::kDown][T::kAcross][32] = {};
  ByteVector z_[kRowsPerThread];
};

template <class T, bool kSigned>
__global__ void __launch_bounds__(kThreads, T::kResidents)
    integer_gemm_kernel(const __grid_constant__ Gemm g) {
  extern __shared__ Tables shared_tables[];
  Block<T> block(g, shared_tables[0]);
  __syncthreads();
  await_inputs();
  block.template multiply<kSigned>();
  g.gives_vectors ? block.finish_vectors() : block.finish_elements();
}

template <class T>
void launch_tiles(const Queue& queue, const IntegerGemm& p) {
  const WindowGeometry& g = p.geometry;
  const bool is_batched = p.filter.given.filters > 1;
  const unsigned products = is_batched ? g.batch : 1;
  const int rows = g.batch / products * g.out_pixels(), strips = blocks_for(g.out_channels, T::kColumns);
  const bool gives_vectors = g.out_channels % kVectorBytes == 0 && ByteSteps::suffice(p.steps);
  const Gemm gemm{p,
                  Divisor(strips),
                  Divisor(g.width.out),
                  Divisor(g.height.out),
                  Divisor(p.filter.window / kVectorBytes),
                  Divisor(g.width.taps),
                  rows,
                  static_cast<int>(g.out_channels),
                  static_cast<int>(g.height.dilation * g.width.in * g.in_channels),
                  static_cast<int>(g.width.dilation * g.in_channels),
                  is_batched,
                  gives_vectors,
                  gives_vectors ? ByteSteps(p.steps) : ByteSteps()};
  const int room = std::max<int>(std::min(kStages, p.filter.steps) * T::kStageBytes,
                                 gives_vectors ? 0 : T::kRows * T::kSumPitch * sizeof(int));
  launch(queue, p.steps.x_dtype == DType::Int8 ? integer_gemm_kernel<T, true> : integer_gemm_kernel<T, false>,
         {dim3(blocks_for(rows, T::kRows) * strips, products), kThreads,
          static_cast<int>(sizeof(Tables)) + room},
         gemm);
}

}  // namespace

void pack(const Queue& queue, const IntegerFilter& filter, const int8_t* w, int8_t* packed) {
  for_each(queue, filter.given.filters * filter.columns,
           [=] __device__(int64_t index) { filter.pack_column(w, index, packed); });
}

void run(const Queue& queue, const IntegerGemm& gemm) {
  switch (gemm.tile) {
    case IntegerTile::Warps128x64: return launch_tiles<Tile<ByWarps, 2, 1>>(queue, gemm);
    case IntegerTile::Warpgroup128x128: return launch_tiles<Tile<ByWarpgroup, 2, 2>>(queue, gemm);
    case IntegerTile::Warpgroup128x64: return launch_tiles<Tile<ByWarpgroup, 2, 1>>(queue, gemm);
    case IntegerTile::Warpgroup64x64: return launch_tiles<Tile<ByWarpgroup, 1, 1>>(queue, gemm);
  }
}

}  // namespace graven::dnn::cuda
