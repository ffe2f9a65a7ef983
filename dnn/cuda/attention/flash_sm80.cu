// A warp takes 16 queries, and a block shares tiles of 64 keys and values.
#include "dnn/cuda/attention/online_softmax.cuh"
#include "dnn/cuda/common/shared_memory.cuh"

namespace graven::dnn::cuda {
namespace {

constexpr int kTileRows = 64, kThreads = 128;

// 64 rows in shared memory. A spare chunk after each keeps a column out of a single bank.
template <int kSize>
struct RowTile {
  static constexpr int kStride = (kSize + kChunk) * sizeof(__half), kBytes = kTileRows * kStride;

  uint32_t address;

  // Zeros stand for the rows and columns that do not exist.
  __device__ void fill(const __half* rows, int stride, int row_count, int size) const {
    constexpr int kAcross = kSize / kChunk;
    const int column = threadIdx.x % kAcross * kChunk;
    GRAVEN_UNROLL
    for (int pass = 0; pass < kTileRows; pass += kThreads / kAcross) {
      const int row = pass + threadIdx.x / kAcross;
      const bool present = row < row_count && column < size;
      copy_async(address + row * kStride + column * sizeof(__half),
                 rows + (present ? row * stride + column : 0), present);
    }
  }

  // The 16x16 square from (row, column) on, as its upper left, lower left, upper right and lower right
  // quarter.
  template <bool kTransposed = false>
  __device__ Fragment square(int row, int column) const {
    const int lane = threadIdx.x % kWarp;
    return load_matrices<kTransposed>(address + (row + lane % 16) * kStride +
                                      (column + lane / 16 * 8) * sizeof(__half));
  }
};

using Scores = float[kTileRows / 2];

template <int kSize>
__device__ void score(Scores& scores, const Fragment (&q)[kSize / 16], const RowTile<kSize>& keys,
                      int key_count) {
  GRAVEN_UNROLL
  for (int key = 0; key < kTileRows; key += 16) {
    if (key >= key_count) break;
    GRAVEN_UNROLL
    for (int i = 0; i < kSize / 16; ++i) {
      const Fragment k = keys.square(key, i * 16);
      multiply(scores + key / 2, q[i], k[0], k[2]);
      multiply(scores + key / 2 + 4, q[i], k[1], k[3]);
    }
  }
}

template <int kSize>
__device__ void add_values(float* sums, const Scores& weights, const RowTile<kSize>& values, int key_count) {
  GRAVEN_UNROLL
  for (int key = 0; key < kTileRows; key += 16) {
    if (key >= key_count) break;
    const Fragment p = narrow_square(weights + key / 2);
    GRAVEN_UNROLL
    for (int column = 0; column < kSize; column += 16) {
      const Fragment v = values.template square<true>(key, column);
      multiply(sums + column / 2, p, v[0], v[1]);
      multiply(sums + column / 2 + 4, p, v[2], v[3]);
    }
  }
}

template <int kSize>
__global__ void __launch_bounds__(kThreads, kSize > 64 ? 2 : 4)
    attention_kernel(const __grid_constant__ Attention a) {
  extern __shared__ uint4 shared[];
  const AttentionGeometry& g = a.geometry;
  const int queries = g.queries, query_tiles = (queries + kTileRows - 1) / kTileRows, heads = g.heads;
  const int first_query = blockIdx.x % query_tiles * kTileRows;
  const int head = blockIdx.x / query_tiles % heads, n = blockIdx.x / query_tiles / heads;
  const int keys = g.visible_keys(first_query + kTileRows - 1);
  const int warp_row = threadIdx.x / kWarp * 16, lane_column = threadIdx.x % 4 * 2;
  const int query = first_query + warp_row + threadIdx.x % kWarp / 4;
  const __half* k = static_cast<const __half*>(a.k) + g.k.at(n, g.key_head_of(head));
  const __half* v = static_cast<const __half*>(a.v) + g.v.at(n, g.key_head_of(head));
  // Keys and values take turns in tiles 0 and 1, then 2 and 3. The queries pass through tile 4.
  const auto tile = [&](int index) {
    return RowTile<kSize>{shared_address(shared) + index * RowTile<kSize>::kBytes};
  };
  const auto fetch = [&](int first, int slot) {
    tile(slot).fill(k + first * g.k.row, g.k.row, keys - first, g.size);
    tile(slot + 1).fill(v + first * g.v.row, g.v.row, keys - first, g.value_size);
    commit_copies();
  };

  await_inputs();
  tile(4).fill(static_cast<const __half*>(a.q) + g.q.at(n, head, first_query), g.q.row, queries - first_query,
               g.size);
  fetch(0, 0);
  Fragment q[kSize / 16];
  AttentionSums<kSize> own;
  for (int first = 0, slot = 0; first < keys; first += kTileRows, slot ^= 2) {
    await_copies<0>();
    __syncthreads();
    if (first + kTileRows < keys) fetch(first + kTileRows, slot ^ 2);
    if (first_query + warp_row >= queries) continue;
    GRAVEN_UNROLL
    for (int i = 0; i < kSize / 16; ++i) {
      if (first == 0) q[i] = tile(4).square(warp_row, i * 16);
    }
    Scores scores = {};
    score(scores, q, tile(slot), keys - first);
    own.weigh(scores, a, n, head, first_query + warp_row, first);
    add_values(own.sums, scores, tile(slot + 1), keys - first);
  }

  own.finish(g);
  GRAVEN_UNROLL
  for (int half = 0; half < 2; ++half) {
    const int64_t row = g.out.at(n, head, query + half * 8) + lane_column;
    GRAVEN_UNROLL
    for (int i = 0; i < kSize / 8; ++i) {
      if (query + half * 8 < queries && i * 8 < g.value_size)
        store<__half, 2>(a.y, row + i * 8, {own.sums[4 * i + 2 * half], own.sums[4 * i + 2 * half + 1]});
    }
  }
}

template <int kSize>
void launch_tiles(const Queue& queue, const Attention& a) {
  const AttentionGeometry& g = a.geometry;
  const unsigned blocks = g.batch * g.heads * blocks_for(g.queries, kTileRows);
  launch(queue, attention_kernel<kSize>, {blocks, kThreads, 5 * RowTile<kSize>::kBytes}, a);
}

}  // namespace

bool has_tiled_attention(DType dtype, const AttentionGeometry& g) {
  constexpr int64_t kLimit = 1 << 24;  // Offsets within a tile, and block indices, are ints.
  return dtype == DType::Float16 && g.size > 0 && g.size % kChunk == 0 && g.value_size % kChunk == 0 &&
         std::max(g.size, g.value_size) <= 128 && g.keys > 0 &&
         std::max({g.q.row, g.k.row, g.v.row, g.keys, g.queries, g.batch * g.heads * g.queries / kTileRows,
                   g.batch * g.heads}) < kLimit;
}

void run_tiled_attention(const Queue& queue, const Attention& a) {
  (std::max(a.geometry.size, a.geometry.value_size) <= 64 ? launch_tiles<64> : launch_tiles<128>)(queue, a);
}

}  // namespace graven::dnn::cuda
