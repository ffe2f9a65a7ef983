// A warp takes 16 queries, and a block shares tiles of keys and values.
#include "dnn/cuda/attention/by_rows.cuh"
#include "dnn/cuda/attention/online_softmax.cuh"
#include "dnn/cuda/attention/row_tile.cuh"

namespace graven::dnn::cuda {
namespace {

constexpr int kQueries = TiledAttention::kQueries, kThreads = 128;

// For heads of up to kSize elements.
template <class T, int kSize>
struct Tiling {
  static constexpr int kKeys = TiledAttention::keys_per_tile(kSize, sizeof(T));
  static constexpr int kStep = 2 * kLanes<T>;  // Of the elements of a row that one instruction multiplies.
  static constexpr bool kKeepsQueries = kIsNarrowFloat<T> && kSize <= 128;  // In registers.
  static constexpr int kBlocksPerMultiprocessor = kSize > 64 ? 2 : 4;

  using QueryTile = RowTile<T, kSize, kQueries>;
  using KeyTile = RowTile<T, kSize, kKeys>;
};

// `query_square(i)` gives step i of the warp's queries.
template <class T, int kSize, int kKeys, class QuerySquare>
__device__ void score(float* scores, QuerySquare query_square, const RowTile<T, kSize, kKeys>& keys,
                      int key_count) {
  constexpr int kStep = Tiling<T, kSize>::kStep;
  GRAVEN_UNROLL
  for (int key = 0; key < kKeys; key += 16) {
    if (key >= key_count) break;
    GRAVEN_UNROLL
    for (int i = 0; i < kSize / kStep; ++i) {
      const LeftOperand<T> q(query_square(i));
      const Fragment k = keys.square(key, i * kStep);
      multiply<T>(scores + key / 2, q, k[0], k[2]);
      multiply<T>(scores + key / 2 + 4, q, k[1], k[3]);
    }
  }
}

template <class T, int kSize, int kKeys>
__device__ void add_values(float* sums, const float* weights, const RowTile<T, kSize, kKeys>& values,
                           int key_count) {
  GRAVEN_UNROLL
  for (int key = 0; key < kKeys; key += 16) {
    if (key >= key_count) break;
    const Fragment p = narrow_square<T>(weights + key / 2);
    GRAVEN_UNROLL
    for (int column = 0; column < kSize; column += 16) {
      const Fragment v = values.template square<true>(key, column);
      multiply<T>(sums + column / 2, p, v[0], v[1]);
      multiply<T>(sums + column / 2 + 4, p, v[2], v[3]);
    }
  }
}

// The keys of a product may come in any order, so each lane supplies the two whose weights it has.
template <int kSize, int kKeys>
__device__ void add_values(float* sums, const float* weights, const RowTile<float, kSize, kKeys>& values,
                           int key_count) {
  const int own_key = threadIdx.x % 4 * 2, own_column = threadIdx.x % kWarp / 4;
  GRAVEN_UNROLL
  for (int key = 0; key < kKeys; key += 8) {
    if (key >= key_count) break;
    const SplitFloats<4> p(
        generate<4>([&](int i) { return __float_as_uint(weights[key / 2 + i % 2 * 2 + i / 2]); }));
    GRAVEN_UNROLL
    for (int column = 0; column < kSize; column += 8) {
      const auto value = [&](int row) {
        return __float_as_uint(values.at(key + own_key + row, column + own_column));
      };
      multiply<float>(sums + column / 2, p, value(0), value(1));
    }
  }
}

// What one part of the keys leaves for a query: its sums, their scale, and the total of its weights.
__device__ float* partial_of(const TiledAttention& t, int64_t row, int part) {
  return t.workspace + (row * t.parts + part) * (t.attention.geometry.value_size + 2);
}

// Calls visit(half, column, sum, next sum) for the pairs of columns in the lane's two rows.
template <class T, int kSize, class Visit>
__device__ void for_own_pairs(const AttentionSums<T, kSize>& own, int value_size, Visit visit) {
  GRAVEN_UNROLL
  for (int i = 0; i < kSize / 2; i += 2) {
    const int column = i / 4 * 8 + threadIdx.x % 4 * 2;
    if (column < value_size) visit(i % 4 / 2, column, own.sums[i], own.sums[i + 1]);
  }
}

template <class T, int kSize>
__device__ void store_results(AttentionSums<T, kSize>& own, const TiledAttention& t, int n, int head,
                              int query) {
  const AttentionGeometry& g = t.attention.geometry;
  const int value_size = g.value_size, rows = g.queries - query;
  if (t.parts > 1) {
    const int64_t row = (int64_t{n} * g.heads + head) * g.queries + query;
    float* const partials[] = {partial_of(t, row, blockIdx.y), partial_of(t, row + 8, blockIdx.y)};
    for_own_pairs(own, value_size, [&](int half, int column, float sum, float next) {
      if (half * 8 < rows) partials[half][column] = sum;
      if (half * 8 < rows && column + 1 < value_size) partials[half][column + 1] = next;
    });
    GRAVEN_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float total = own.total(half);
      if (half * 8 >= rows || threadIdx.x % 4 != 0) continue;
      partials[half][value_size] = own.base(half);
      partials[half][value_size + 1] = total;
    }
    return;
  }
  own.finish(g);
  const int64_t starts[] = {g.out.at(n, head, query), g.out.at(n, head, query + 8)};
  if (value_size % 2 == 0) {
    return for_own_pairs(own, value_size, [&](int half, int column, float sum, float next) {
      if (half * 8 < rows) store<T, 2>(t.attention.y, starts[half] + column, {sum, next});
    });
  }
  for_own_pairs(own, value_size, [&](int half, int column, float sum, float next) {
    if (half * 8 < rows) store<T>(t.attention.y, starts[half] + column, sum);
    if (half * 8 < rows && column + 1 < value_size) store<T>(t.attention.y, starts[half] + column + 1, next);
  });
}

template <class T, int kSize>
__global__ void __launch_bounds__(kThreads, Tiling<T, kSize>::kBlocksPerMultiprocessor)
    attention_kernel(const __grid_constant__ TiledAttention t) {
  using Tiles = Tiling<T, kSize>;
  constexpr int kKeys = Tiles::kKeys, kStep = Tiles::kStep;
  extern __shared__ uint4 shared[];
  const Attention& a = t.attention;
  const AttentionGeometry& g = a.geometry;
  const int queries = g.queries, query_tiles = (queries + kQueries - 1) / kQueries, heads = g.heads;
  const int first_query = blockIdx.x % query_tiles * kQueries;
  const int head = blockIdx.x / query_tiles % heads, n = blockIdx.x / query_tiles / heads;
  const int begin = blockIdx.y * t.keys_per_part;
  const int end = min(static_cast<int>(g.visible_keys(first_query + kQueries - 1)), begin + t.keys_per_part);
  const int warp_row = threadIdx.x / kWarp * 16;
  const T* k = static_cast<const T*>(a.k) + g.k.at(n, g.key_head_of(head));
  const T* v = static_cast<const T*>(a.v) + g.v.at(n, g.key_head_of(head));
  // Keys and values take turns in tiles 0 and 1, then 2 and 3.
  const typename Tiles::QueryTile query_tile{reinterpret_cast<T*>(shared)};
  const auto tile = [&](int index) {
    return
        typename Tiles::KeyTile{query_tile.data + query_tile.kElements + index * Tiles::KeyTile::kElements};
  };
  const auto fetch = [&](int first, int slot) {
    tile(slot).template fill<kThreads>(k + first * g.k.row, g.k.row, end - first, g.size);
    tile(slot + 1).template fill<kThreads>(v + first * g.v.row, g.v.row, end - first, g.value_size);
    commit_copies();
  };

  await_inputs();
  if (begin < end) {
    query_tile.template fill<kThreads>(static_cast<const T*>(a.q) + g.q.at(n, head, first_query), g.q.row,
                                       queries - first_query, g.size);
    fetch(begin, 0);
  }
  Fragment kept[kSize / kStep] = {};
  const auto query_square = [&](int i) {
    return Tiles::kKeepsQueries ? kept[i] : query_tile.square(warp_row, i * kStep);
  };
  AttentionSums<T, kSize> own;
  for (int first = begin, slot = 0; first < end; first += kKeys, slot ^= 2) {
    await_copies<0>();
    __syncthreads();
    if (first + kKeys < end) fetch(first + kKeys, slot ^ 2);
    if (first_query + warp_row >= queries) continue;
    GRAVEN_UNROLL
    for (int i = 0; i < kSize / kStep; ++i) {
      if (Tiles::kKeepsQueries && first == begin) kept[i] = query_tile.square(warp_row, i * kStep);
    }
    float scores[kKeys / 2] = {};
    score(scores, query_square, tile(slot), end - first);
    own.weigh(scores, a, n, head, first_query + warp_row, first);
    add_values(own.sums, scores, tile(slot + 1), end - first);
  }
  store_results<T>(own, t, n, head, first_query + warp_row + threadIdx.x % kWarp / 4);
  if (t.parts > 1 || !may_need_repair<T>(g) || !own.has_nan()) return;
  __syncwarp();
  repair_rows<T>(a, n, head, first_query + warp_row);
}

template <class T>
void join_parts(const Queue& queue, const TiledAttention& t) {
  const AttentionGeometry& all = t.attention.geometry;
  for_each(queue, all.batch * all.heads * all.queries * all.value_size, [t] __device__(int64_t index) {
    const AttentionGeometry& g = t.attention.geometry;
    const int size = g.value_size, queries = g.queries, heads = g.heads;
    const int row = static_cast<int>(index) / size, column = static_cast<int>(index) % size;
    float largest = -INFINITY, sum = 0, total = 0;
    for (int part = 0; part < t.parts; ++part) largest = fmaxf(largest, partial_of(t, row, part)[size]);
    for (int part = 0; part < t.parts; ++part) {
      const float* partial = partial_of(t, row, part);
      const float factor =
          quick_exp2((partial[size] - (largest == -INFINITY ? 0 : largest)) * bits_per_score(g));
      sum += factor * partial[column];
      total += factor * partial[size + 1];
    }
    store<T>(t.attention.y, g.out.at(row / queries / heads, row / queries % heads, row % queries) + column,
             gives_zeros<T>(g, total) ? 0 : sum / total);
  });
}

template <class T, size_t... kIndices>
void launch_tiles(const Queue& queue, const TiledAttention& t, std::index_sequence<kIndices...>) {
  void (*const kernels[])(TiledAttention) = {attention_kernel<T, TiledAttention::kSizes[kIndices]>...};
  const dim3 blocks(static_cast<unsigned>(t.blocks), t.parts);
  launch(queue, kernels[t.size_index], {blocks, kThreads, t.shared_bytes}, t);
  if (t.parts == 1) return;
  join_parts<T>(queue, t);
  if (may_need_repair<T>(t.attention.geometry)) repair_attention(queue, t.attention);
}

}  // namespace

void run(const Queue& queue, const TiledAttention& t) {
  constexpr auto kIndices = std::make_index_sequence<std::size(TiledAttention::kSizes)>();
  visit_short_float(t.attention.dtype, [&]<class T>(T) { launch_tiles<T>(queue, t, kIndices); });
}

}  // namespace graven::dnn::cuda
