#include "dnn/cuda/common/values.cuh"
#include "dnn/cuda/launch.cuh"
#include "dnn/cuda/loops/copy.h"

namespace graven::dnn::cuda {
namespace {

constexpr int kTile = 32;

// Whether each pair of positions is an aligned pair of neighbours.
bool walks_pairs(const Indexer& at) {
  const int last = at.rank - 1;
  return at.strides[last] == 1 && at.extents[last] % 2 == 0 && at.start % 2 == 0 &&
         std::all_of(at.strides, at.strides + last, [](int64_t stride) { return stride % 2 == 0; });
}

void join_pairs(Indexer& at) {
  at.start /= 2;
  at.extents[at.rank - 1] /= 2;
  for (int axis = 0; axis < at.rank - 1; ++axis) at.strides[axis] /= 2;
}

// The last two axes of the result lie the other way round in the source.
bool swaps_last_axes(const StridedCopy& copy) {
  const Indexer& at = copy.from_at;
  return copy.to_at.is_contiguous() && at.rank >= 2 && at.strides[at.rank - 2] == 1 &&
         std::min(at.extents[at.rank - 2], at.extents[at.rank - 1]) >= kTile / 2;
}

// Through shared memory, so that both the reads and the writes run along memory.
template <class T>
__global__ void transpose_kernel(const __grid_constant__ StridedCopy copy, int64_t tiles) {
  __shared__ T tile[kTile][kTile + 1];
  await_inputs();
  const Indexer& at = copy.from_at;
  const int64_t rows = at.extents[at.rank - 2], columns = at.extents[at.rank - 1];
  const int64_t down = (rows + kTile - 1) / kTile, across = (columns + kTile - 1) / kTile;
  const int lane = threadIdx.x % kTile;
  for (int64_t index = blockIdx.x; index < tiles; index += gridDim.x) {
    const int64_t row = index / across % down * kTile, column = index % across * kTile;
    const int64_t corner = (index / across / down * rows + row) * columns + column;
    const T* from = static_cast<const T*>(copy.from) + at(corner);
    T* to = static_cast<T*>(copy.to) + copy.to_at.start + corner;
    for (int i = threadIdx.x / kTile; i < kTile; i += kBlockThreads / kTile) {
      if (row + lane < rows && column + i < columns) tile[lane][i] = from[i * at.strides[at.rank - 1] + lane];
    }
    __syncthreads();
    for (int i = threadIdx.x / kTile; i < kTile; i += kBlockThreads / kTile) {
      if (row + i < rows && column + lane < columns) to[i * columns + lane] = tile[i][lane];
    }
    __syncthreads();
  }
}

// The planes of a colour image become its channels: a thread takes one vector of each.
constexpr int kColours = 3;

bool interleaves_colours(const StridedCopy& copy, int lanes) {
  const Indexer& at = copy.from_at;
  const int last = at.rank - 1;
  return copy.to_at.is_contiguous() && copy.to_at.start == 0 && at.start == 0 &&
         (at.rank == 2 || at.rank == 3) && at.extents[last] == kColours && at.strides[last - 1] == 1 &&
         at.extents[last - 1] % lanes == 0 && at.strides[last] == at.extents[last - 1] &&
         (at.rank == 2 || at.strides[0] == kColours * at.strides[last]);
}

template <class T>
void interleave_colours(const Queue& queue, const StridedCopy& copy) {
  constexpr int N = kLanes<T>;
  const int64_t plane = copy.from_at.strides[copy.from_at.rank - 1] / N;
  const void* from = copy.from;
  auto* to = static_cast<Vector<T, N>*>(copy.to);
  for_each(queue, copy.from_at.count() / kColours / N, [=] __device__(int64_t index) {
    const int64_t start = index + index / plane * plane * (kColours - 1);
    const auto planes =
        generate<kColours>([&](int colour) { return load_stored<T, N>(from, (start + colour * plane) * N); });
    GRAVEN_UNROLL
    for (int part = 0; part < kColours; ++part)
      to[index * kColours + part] =
          generate<N>([&](int i) { return planes[(part * N + i) % kColours][(part * N + i) / kColours]; });
  });
}

template <class T>
void copy_words(const Queue& queue, const StridedCopy& copy) {
  const Indexer& at = copy.from_at;
  if constexpr (sizeof(T) <= 4) {
    if (interleaves_colours(copy, kLanes<T>)) return interleave_colours<T>(queue, copy);
  }
  if (swaps_last_axes(copy)) {
    const int64_t rows = at.extents[at.rank - 2], columns = at.extents[at.rank - 1];
    const int64_t tiles =
        at.count() / (rows * columns) * blocks_for(rows, kTile) * blocks_for(columns, kTile);
    return launch(queue, transpose_kernel<T>, {blocks_for(tiles, 1)}, copy, tiles);
  }
  for_each(queue, at.count(), [copy] __device__(int64_t i) {
    static_cast<T*>(copy.to)[copy.to_at(i)] = static_cast<const T*>(copy.from)[copy.from_at(i)];
  });
}

}  // namespace

void run(const Queue& queue, StridedCopy copy) {
  for (; copy.element_bytes < kVectorBytes && walks_pairs(copy.from_at) && walks_pairs(copy.to_at);
       copy.element_bytes *= 2) {
    join_pairs(copy.from_at);
    join_pairs(copy.to_at);
  }
  switch (copy.element_bytes) {
    case 1: return copy_words<Word<1>>(queue, copy);
    case 2: return copy_words<Word<2>>(queue, copy);
    case 4: return copy_words<Word<4>>(queue, copy);
    case 8: return copy_words<Word<8>>(queue, copy);
    default: return copy_words<Word<16>>(queue, copy);
  }
}

}  // namespace graven::dnn::cuda
