#include <cuda_bf16.h>

#include "dnn/cuda/attention/decode.h"
#include "dnn/cuda/common/thread_group.cuh"
#include "dnn/cuda/overlap.cuh"

namespace graven::dnn::cuda {
namespace {

constexpr int kThreads = DecodeAttention::kWarps * kWarp;
constexpr int kKeysInFlight = 4;

// These give zeros unless the load is wanted. A branch would make each load wait for the one before.
__device__ __forceinline__ uint4 load_vector_if(bool is_wanted, const void* from) {
  uint4 bits{};
  asm volatile("{.reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.v4.u32 {%0, %1, %2, %3}, [%4];}"
               : "+r"(bits.x), "+r"(bits.y), "+r"(bits.z), "+r"(bits.w)
               : "l"(from), "r"(static_cast<int>(is_wanted)));
  return bits;
}

// `bytes` is 2, 4, or 0 for none.
__device__ __forceinline__ uint32_t load_bits(int bytes, const void* from) {
  uint32_t bits = 0;
  asm volatile(
      "{.reg .pred p, q; setp.eq.b32 p, %2, 2; setp.eq.b32 q, %2, 4;"
      "@p ld.global.u16 %0, [%1]; @q ld.global.u32 %0, [%1];}"
      : "+r"(bits)
      : "l"(from), "r"(bytes));
  return bits;
}

template <class T, class Bits>
__device__ __forceinline__ auto floats_in(const Bits& bits) {
  Vector<T, sizeof(Bits) / sizeof(T)> stored;
  memcpy(&stored, &bits, sizeof(bits));
  return widen(stored);
}

// A lane's vector of each key, or of each value, of one head.
template <class T>
class HeadVectors {
 public:
  __device__ HeadVectors(const void* data, const HeadRows& rows, int n, int head, int column, int64_t size)
      : start_(rows.at(n, head) + column),
        stride_(rows.row),
        is_inside_(column < size),
        whole_(const_cast<T*>(static_cast<const T*>(data)) + start_),
        past_(whole_) {}

  // The tensor is then made of a past and of new rows.
  __device__ void append(const DecodeAttention::Appended& parts, int n) {
    const portable::CacheAppend& cache = parts.geometry;
    const auto [kept, begin, end] = parts.begins == nullptr ? cache.bounds(cache.past, cache.length)
                                                            : cache.bounds(parts.begins[n], parts.ends[n]);
    kept_ = kept, begin_ = begin, end_ = end;
    past_ = static_cast<const T*>(parts.past) + start_;
    rows_ = static_cast<const T*>(parts.rows) + start_ - int64_t{begin_} * stride_;
  }

  __device__ uint4 at(int key, bool is_wanted) const {
    const bool is_past = key < kept_, is_stored = is_past | ((key >= begin_) & (key < end_));
    return load_vector_if(is_wanted & is_inside_ & is_stored,
                          (is_past ? past_ : rows_) + int64_t{key} * stride_);
  }

  __device__ void prefetch_at(int key) const {
    if (is_inside_) prefetch(whole_ + int64_t{key} * stride_);
  }

  // Of these positions, a slot's share of those that do not lie there already.
  __device__ void write(int begin, int end, int slot, int slots) const {
    for (int key = max(begin, past_ == whole_ ? kept_ : 0) + slot; is_inside_ && key < end; key += slots)
      *reinterpret_cast<uint4*>(whole_ + int64_t{key} * stride_) = at(key, true);
  }

 private:
  int64_t start_;
  int stride_;
  bool is_inside_;
  int kept_ = INT32_MAX, begin_ = 0, end_ = 0;
  T* whole_;
  const T *past_, *rows_ = nullptr;  // Both go by positions in the whole.
};

// A softmax over some keys: the largest score, and the sums of the weights and of the weighted values, which
// are relative to that score.
template <int N>
struct Partial {
  float largest = -INFINITY, total = 0;
  Vector<float, N> sums{};

  // Gives what to take away from a score.
  __device__ float raise_to(float score) {
    const float raised = fmaxf(largest, score), shift = raised == -INFINITY ? 0 : raised;
    const float decay = __expf(largest - shift);
    largest = raised;
    total *= decay;
    sums = generate<N>([&](int i) { return sums[i] * decay; });
    return shift;
  }

  // With those of the warp's other keys.
  __device__ void join_warp(int lanes_per_key) {
    float of_warp = largest;
    for (int mask = lanes_per_key; mask < kWarp; mask *= 2)
      of_warp = fmaxf(of_warp, __shfl_xor_sync(~0U, of_warp, mask));
    raise_to(of_warp);
    for (int mask = lanes_per_key; mask < kWarp; mask *= 2) {
      total += __shfl_xor_sync(~0U, total, mask);
      sums += generate<N>([&](int i) { return __shfl_xor_sync(~0U, sums[i], mask); });
    }
  }
};

// In memory, a partial is its largest score, its total, and then its sums.
template <int N>
__device__ void store_partial(float* to, int column, const Partial<N>& partial) {
  if (column == 0) to[0] = partial.largest, to[1] = partial.total;
  GRAVEN_UNROLL
  for (int i = 0; i < N; ++i) to[2 + column + i] = partial.sums[i];
}

__device__ __forceinline__ Partial<1> joined(const float* partials, int count, int value_size, int column) {
  Partial<1> whole;
  float largest = -INFINITY;
  for (int i = 0; i < count; ++i) largest = fmaxf(largest, partials[i * (value_size + 2)]);
  const float shift = whole.raise_to(largest);
  for (int i = 0; i < count; ++i) {
    const float* const partial = partials + i * (value_size + 2);
    const float decay = __expf(partial[0] - shift);
    whole.total += partial[1] * decay;
    whole.sums[0] += partial[2 + column] * decay;
  }
  return whole;
}

template <class T>
__device__ void store_result(const Attention& a, int64_t at, const Partial<1>& whole) {
  store<T>(a.y, at, a.geometry.gives_zeros(whole.total) ? 0 : whole.sums[0] / whole.total);
}

// A lane's share of one head.
template <class T>
struct Query {
  static constexpr int N = kLanes<T>;
  using Keys = Vector<uint4, kKeysInFlight>;
  using Scores = Vector<float, kKeysInFlight>;

  uint4 q{};
  Partial<N> partial;

  __device__ void attend(const DecodeAttention& d, const Keys& keys, const Keys& values, const Scores& biases,
                         const Vector<bool, kKeysInFlight>& is_key) {
    const AttentionGeometry& g = d.attention.geometry;
    Scores scores = generate<kKeysInFlight>([&](int key) {
      Vector<float, N> products{};
      multiply_add(products, floats_in<T>(q), floats_in<T>(keys[key]));
      return sum_of(products);
    });
    for (int mask = 1; mask < d.lanes_per_key; mask *= 2)
      scores += generate<kKeysInFlight>([&](int key) { return __shfl_xor_sync(~0U, scores[key], mask); });
    float largest = -INFINITY;
    GRAVEN_UNROLL
    for (int key = 0; key < kKeysInFlight; ++key) {
      scores[key] = !is_key[key] || biases[key] <= g.masking_bias
                        ? biases[key]
                        : scores[key] * static_cast<float>(g.scale) + biases[key];
      largest = fmaxf(largest, scores[key]);
    }
    const float shift = partial.raise_to(largest);
    GRAVEN_UNROLL
    for (int key = 0; key < kKeysInFlight; ++key) {
      if (g.excludes_masked && biases[key] == -INFINITY) continue;
      const float weight = __expf(scores[key] - shift);
      partial.total += weight;
      multiply_add(partial.sums, splat<N>(weight), floats_in<T>(values[key]));
    }
  }
};

template <class T, int kHeads>
__global__ void __launch_bounds__(kThreads) decode_kernel(const __grid_constant__ DecodeAttention d) {
  constexpr int N = kLanes<T>;
  extern __shared__ float of_warps[];  // A partial for each head and warp.
  let_next_kernel_start();
  const Attention& a = d.attention;
  const AttentionGeometry& g = a.geometry;
  const int queries = g.queries, key_heads = g.key_heads, group = static_cast<int>(g.heads) / key_heads;
  const int value_size = g.value_size, partial_floats = value_size + 2;
  const int in_group = blockIdx.x % d.blocks_per_key_head * d.heads_per_block;
  const int line = blockIdx.x / d.blocks_per_key_head;
  const int key_head = line % key_heads, query = line / key_heads % queries, n = line / key_heads / queries;
  const int first_head = key_head * group + in_group, heads = min(d.heads_per_block, group - in_group);
  const int slots = kThreads / d.lanes_per_key, slot = threadIdx.x / d.lanes_per_key;
  const int column = threadIdx.x % d.lanes_per_key * N;
  const int begin = blockIdx.y * d.keys_per_part,
            end = min(begin + d.keys_per_part, static_cast<int>(g.keys));
  const int visible_end = min(end, static_cast<int>(g.visible_keys(query)));
  const int bias_bytes = !g.has_bias ? 0 : a.has_float32_bias ? sizeof(float) : sizeof(T);
  const int bias_stride = g.bias_key_stride * bias_bytes;

  HeadVectors<T> keys(a.k, g.k, n, key_head, column, g.size),
      values(a.v, g.v, n, key_head, column, value_size);
  // The weights that have gone by since the last token have pushed the cache out.
  constexpr int kMostPrefetched = 16;
  for (int key = begin + slot; key < min(visible_end, begin + kMostPrefetched * slots); key += slots) {
    keys.prefetch_at(key);
    values.prefetch_at(key);
  }
  // Bounds that are data must wait for the kernel before. All else is worked out meanwhile.
  if (d.appends && d.keys.begins == nullptr) keys.append(d.keys, n);
  if (d.appends && d.values.begins == nullptr) values.append(d.values, n);
  await_kernel_before();
  if (d.keys.begins != nullptr) keys.append(d.keys, n);
  if (d.values.begins != nullptr) values.append(d.values, n);

  Query<T> own[kHeads];
  GRAVEN_UNROLL
  for (int head = 0; head < kHeads; ++head) {
    own[head].q = load_vector_if(head < heads && column < g.size,
                                 static_cast<const T*>(a.q) + g.q.at(n, first_head + head, query) + column);
  }
  // A warp takes a run of keys, so that those beyond the last key have nothing to do.
  const int warp_slots = kWarp / d.lanes_per_key, in_warp = slot & (warp_slots - 1);
  for (int first = begin + (slot - in_warp) * kKeysInFlight; first < visible_end;
       first += kKeysInFlight * slots) {
    const auto key_of = [&](int i) { return first + i * warp_slots + in_warp; };
    const auto k =
        generate<kKeysInFlight>([&](int i) { return keys.at(key_of(i), key_of(i) < visible_end); });
    const auto v =
        generate<kKeysInFlight>([&](int i) { return values.at(key_of(i), key_of(i) < visible_end); });
    GRAVEN_UNROLL
    for (int head = 0; head < kHeads; ++head) {
      if (head >= heads) continue;
      const auto* const row =
          static_cast<const std::byte*>(a.bias) + g.bias.at(n, first_head + head, query) * bias_bytes;
      const auto bits = generate<kKeysInFlight>([&](int i) {
        return load_bits(key_of(i) < visible_end ? bias_bytes : 0, row + int64_t{key_of(i)} * bias_stride);
      });
      const auto biases = generate<kKeysInFlight>([&](int i) {
        const float bias = a.has_float32_bias ? __uint_as_float(bits[i]) : floats_in<T>(bits[i])[0];
        return key_of(i) < visible_end ? bias : -INFINITY;
      });
      own[head].attend(d, k, v, biases,
                       generate<kKeysInFlight>([&](int i) { return key_of(i) < visible_end; }));
    }
  }

  GRAVEN_UNROLL
  for (int head = 0; head < kHeads; ++head) {
    if (head >= heads) continue;
    own[head].partial.join_warp(d.lanes_per_key);
    if (threadIdx.x % kWarp < d.lanes_per_key && column < value_size) {
      store_partial(of_warps + (head * DecodeAttention::kWarps + threadIdx.x / kWarp) * partial_floats,
                    column, own[head].partial);
    }
  }
  __syncthreads();
  // The last warps have no result to join.
  if (d.appends && in_group == 0 && query == 0) {
    keys.write(begin, end, slots - 1 - slot, slots);
    values.write(begin, end, (slots / 2 - 1 - slot) & (slots - 1), slots);
  }
  for (int result = threadIdx.x; result < heads * value_size; result += kThreads) {
    const int head = result / value_size, at = result % value_size;
    const Partial<1> whole = joined(of_warps + head * DecodeAttention::kWarps * partial_floats,
                                    DecodeAttention::kWarps, value_size, at);
    const int64_t row = (n * g.heads + first_head + head) * queries + query;
    d.parts == 1 ? store_result<T>(a, g.out.at(n, first_head + head, query) + at, whole)
                 : store_partial(d.workspace + (row * d.parts + blockIdx.y) * partial_floats, at, whole);
  }
}

template <class T>
void attend(const Queue& queue, const DecodeAttention& d) {
  const AttentionGeometry& g = d.attention.geometry;
  const dim3 blocks(g.batch * g.queries * g.key_heads * d.blocks_per_key_head, d.parts);
  const int shared_bytes = d.heads_per_block * DecodeAttention::kWarps * (g.value_size + 2) * sizeof(float);
  launch(queue, d.heads_per_block == 1 ? decode_kernel<T, 1> : decode_kernel<T, DecodeAttention::kMostHeads>,
         {blocks, kThreads, shared_bytes}, d);
  if (d.parts == 1) return;
  for_each(queue, g.batch * g.heads * g.queries * g.value_size,
           [a = d.attention, parts = d.parts, partials = d.workspace] __device__(int64_t result) {
             const AttentionGeometry& g = a.geometry;
             const int64_t row = result / g.value_size, at = result % g.value_size, head = row / g.queries;
             store_result<T>(a, g.out.at(head / g.heads, head % g.heads, row % g.queries) + at,
                             joined(partials + row * parts * (g.value_size + 2), parts, g.value_size, at));
           });
}

}  // namespace

void run(const Queue& queue, const DecodeAttention& d) {
  if (d.attention.dtype == DType::Float16) return attend<__half>(queue, d);
  d.attention.dtype == DType::BFloat16 ? attend<__nv_bfloat16>(queue, d) : attend<float>(queue, d);
}

}  // namespace graven::dnn::cuda
