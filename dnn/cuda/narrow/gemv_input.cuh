#pragma once

#include "dnn/cuda/common/thread_group.cuh"
#include "dnn/cuda/narrow/floats.cuh"

namespace graven::dnn::cuda {

// Puts a block's rows of x into shared memory as pieces of T. The warps are divided among the rows.
template <class T, bool kInterleaves>
class GemvInput {
 public:
  __device__ GemvInput(const Gemv& gemv, int first_row, float* scratch) : g_(gemv), scratch_(scratch) {
    warps_ = Gemv::kWarps >> (32 - __clz(gemv.rows_per_block - 1));
    row_ = threadIdx.x / kWarp / warps_;
    has_row_ = row_ < min(gemv.rows_per_block, gemv.m - first_row);
    start_ = int64_t{first_row + row_} * gemv.k;
    if (const int at = threadIdx.x * 2 * kChunk; at < gemv.k) {
      prefetch_float(gemv.norm.gamma, at);
      prefetch_float(gemv.norm.beta, at);
    }
  }

  // The pieces of a row add up to it, times a power of two. The scratch then starts with each row's inverse
  // of that.
  __device__ void stage(std::byte* pieces) {
    if (g_.norm.kind == Gemv::Norm::Kind::None && g_.pieces == 1) return copy(pieces);
    if (g_.norm.kind != Gemv::Norm::Kind::None) find_statistics();
    const int exponent = std::is_same_v<T, __half> && g_.pieces > 1 ? excess_exponent() : 0;
    if (has_row_ && rank() == 0) scratch_[row_] = power_of_two(exponent);
    for_each_chunk(g_.steps() * g_.step_weights(), [&](int at) {
      Chunk rest = at < g_.k ? normalized(at) : Chunk{};
      rest = generate<kChunk>([&](int i) { return rest[i] * power_of_two(-exponent); });
      for (int piece = 0; piece < g_.pieces; ++piece)
        split_off(rest, pieces + (row_ * g_.pieces + piece) * g_.piece_bytes() + at * sizeof(T));
    });
    __syncthreads();
  }

 private:
  using Chunk = Vector<float, kChunk>;

  __device__ static float power_of_two(int exponent) { return __int_as_float((127 + exponent) << 23); }

  __device__ int rank() const { return threadIdx.x & (warps_ * kWarp - 1); }

  template <class Visit>
  __device__ void for_each_chunk(int end, Visit visit) const {
    if (!has_row_) return;
    for (int at = rank() * kChunk; at < end; at += warps_ * kWarp * kChunk) visit(at);
  }

  // For an x that is of T already.
  __device__ void copy(std::byte* pieces) const {
    if (has_row_ && rank() == 0) scratch_[row_] = 1;
    for_each_chunk(g_.steps() * g_.step_weights(), [&](int at) {
      store_piece(at < g_.k ? load_stored<T, kChunk>(g_.x.data, start_ + at) : Vector<T, kChunk>{},
                  pieces + row_ * g_.piece_bytes() + at * sizeof(T));
    });
    __syncthreads();
  }

  // Each kUse has its own scratch memory, which saves a barrier.
  template <int kUse, class Term, class Combine>
  __device__ float reduce(Term term, Combine with) const {
    float* const of_warp = scratch_ + Gemv::kMostColumns + kUse * Gemv::kWarps;
    float value = 0;
    for_each_chunk(g_.k, [&](int at) {
      const Chunk terms = term(at);
      GRAVEN_UNROLL
      for (int i = 0; i < kChunk; ++i) value = with(value, terms[i]);
    });
    GRAVEN_UNROLL
    for (int mask = 1; mask < kWarp; mask *= 2) value = with(value, __shfl_xor_sync(~0U, value, mask));
    if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
    __syncthreads();
    value = of_warp[row_ * warps_ + (threadIdx.x & (warps_ - 1))];
    for (int mask = 1; mask < warps_; mask *= 2) value = with(value, __shfl_xor_sync(~0U, value, mask));
    return value;
  }

  __device__ void find_statistics() {
    if (g_.norm.kind == Gemv::Norm::Kind::Centered)
      mean_ = reduce<0>([&](int at) { return load_chunk(g_.x, start_ + at); }, Plus{}) / g_.k;
    const auto squares = [&](int at) {
      const Chunk x = load_chunk(g_.x, start_ + at);
      return generate<kChunk>([&](int i) { return (x[i] - mean_) * (x[i] - mean_); });
    };
    inverse_deviation_ = rsqrtf(reduce<1>(squares, Plus{}) / g_.k + g_.norm.epsilon);
  }

  __device__ Chunk normalized(int at) const {
    const Chunk x = load_chunk(g_.x, start_ + at);
    const Chunk gamma = g_.norm.gamma.data != nullptr ? load_chunk(g_.norm.gamma, at) : splat<kChunk>(1.F);
    Chunk y = generate<kChunk>([&](int i) { return (x[i] - mean_) * inverse_deviation_ * gamma[i]; });
    if (g_.norm.beta.data != nullptr) y += load_chunk(g_.norm.beta, at);
    return y;
  }

  // Dividing by 2 to this power brings the row's largest finite element near the top of float16's range.
  __device__ int excess_exponent() const {
    constexpr int kTopExponent = 14, kLeastExponent = -100;
    const auto magnitudes = [&](int at) {
      const Chunk y = normalized(at);
      return generate<kChunk>([&](int i) { return isfinite(y[i]) ? fabsf(y[i]) : 0.F; });
    };
    const float largest = reduce<2>(magnitudes, [](float a, float b) { return fmaxf(a, b); });
    return max((__float_as_int(largest) >> 23) - 127, kLeastExponent) - kTopExponent;
  }

  // Interleaved, the order is 0, 4, 1, 5, 2, 6, 3, 7.
  __device__ static void store_piece(const Vector<T, kChunk>& piece, std::byte* to) {
    const auto stored = generate<kChunk>([&](int i) { return piece[kInterleaves ? i / 2 + i % 2 * 4 : i]; });
    uint4 word;
    memcpy(&word, &stored, sizeof(word));
    *reinterpret_cast<uint4*>(to) = word;
  }

  __device__ static void split_off(Chunk& rest, std::byte* to) {
    const auto piece = generate<kChunk>([&](int i) { return static_cast<T>(rest[i]); });
    store_piece(piece, to);
    rest = generate<kChunk>([&](int i) {
      const float taken = static_cast<float>(piece[i]);
      return isfinite(taken) ? rest[i] - taken : 0.F;
    });
  }

  const Gemv& g_;
  float* scratch_;
  int warps_, row_;
  bool has_row_;
  int64_t start_;
  float mean_ = 0, inverse_deviation_ = 1;
};

}  // namespace graven::dnn::cuda
