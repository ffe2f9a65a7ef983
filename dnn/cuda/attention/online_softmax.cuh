#pragma once

#include "dnn/cuda/attention/attention.h"
#include "dnn/cuda/common/epilogue.cuh"
#include "dnn/cuda/common/mma.cuh"
#include "dnn/cuda/common/thread_group.cuh"

namespace graven::dnn::cuda {

// Whether results stored as T may hold a NaN that is not a true one; see repair_rows.
template <class T>
__host__ __device__ bool may_need_repair(const AttentionGeometry& g) {
  return std::is_same_v<T, float> || g.hides_values();
}

// A NaN from split floats stays, for the repair to see.
template <class T>
__device__ bool gives_zeros(const AttentionGeometry& g, float total) {
  return g.gives_zeros(total) && !(std::is_same_v<T, float> && isnan(total));
}

// A score is kept without its scale if the multiply-add before the exponential can apply that.
__device__ inline bool defers_scale(const AttentionGeometry& g) {
  return !g.has_bias && static_cast<float>(g.scale) > 0;
}

// From a score as it is kept to units of log 2.
__device__ inline float bits_per_score(const AttentionGeometry& g) {
  return defers_scale(g) ? static_cast<float>(g.scale) * kLog2E : kLog2E;
}

// The weighted sums of values for a warp's 16 queries, which are rescaled as tiles of keys go by. Sums and
// scores lie as tensor cores leave them: four for every 8 columns.
template <class T, int kSize>
class AttentionSums {
 public:
  float sums[kSize / 2] = {};

  // Turns the products of queries and keys into weights, and brings the earlier sums to the same scale.
  template <int N>
  __device__ void weigh(float (&scores)[N], const Attention& a, int n, int head, int first_query,
                        int first_key) {
    const AttentionGeometry& g = a.geometry;
    const int keys = g.keys, end = first_key + 2 * N;
    const auto adjust = [&](auto adjusted) {
      const int query = first_query + threadIdx.x % kWarp / 4, key = first_key + threadIdx.x % 4 * 2;
      GRAVEN_UNROLL
      for (int i = 0; i < N; ++i)
        scores[i] = adjusted(scores[i], query + i % 4 / 2 * 8, key + i / 4 * 8 + i % 2);
    };
    if (g.has_bias) {
      const int64_t start = g.bias.at(n, head);
      a.has_float32_bias
          ? add_bias(scores, g, static_cast<const float*>(a.bias) + start, first_query, first_key)
          : add_bias(scores, g, static_cast<const T*>(a.bias) + start, first_query, first_key);
    } else if (!defers_scale(g)) {
      adjust([&](float score, int, int) { return score * static_cast<float>(g.scale); });
    }
    if (end > keys || (g.causal && end - 1 > first_query)) {
      adjust([&](float score, int query, int key) {
        return key >= keys || (g.causal && key > query) ? -INFINITY : score;
      });
    }
    const float scale = bits_per_score(g);
    follow_largest(scores, scale);
    GRAVEN_UNROLL
    for (int half = 0; half < 2; ++half) weigh_row(scores, half, scale);
  }

  // Of the lane's upper or lower row: the score that has a weight of 1, and the sum of its weights.
  __device__ float base(int half) const { return base_[half]; }
  __device__ float total(int half) const { return quad().sum(total_[half]); }

  // Turns the sums into weighted means.
  __device__ void finish(const AttentionGeometry& g) {
    GRAVEN_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float weights = total(half), factor = quick_reciprocal(weights);
      const bool is_zero = gives_zeros<T>(g, weights);
      GRAVEN_UNROLL
      for (int first = 2 * half; first < 2 * half + 2; ++first) {
        GRAVEN_UNROLL
        for (int i = first; i < kSize / 2; i += 4) sums[i] = is_zero ? 0 : sums[i] * factor;
      }
    }
  }

  // In any lane of the warp. Infinities of both signs count too.
  __device__ bool has_nan() const {
    float all = 0;
    GRAVEN_UNROLL
    for (float sum : sums) all += sum;
    return __any_sync(~0U, isnan(all));
  }

 private:
  // The nearest element stands in for one beyond the last query or key.
  template <class Bias, int N>
  __device__ static void add_bias(float (&scores)[N], const AttentionGeometry& g, const Bias* bias,
                                  int first_query, int first_key) {
    const int queries = g.queries, keys = g.keys, key = first_key + threadIdx.x % 4 * 2;
    const auto rows = generate<2>([&](int half) {
      return bias + min(first_query + static_cast<int>(threadIdx.x) % kWarp / 4 + half * 8, queries - 1) *
                        g.bias.row;
    });
    const float scale = g.scale;
    const auto add = [&](auto pair_at) {
      GRAVEN_UNROLL
      for (int i = 0; i < N; i += 2) {
        const Vector<Bias, 2> pair = pair_at(rows[i % 4 / 2], i / 4 * 8);
        GRAVEN_UNROLL
        for (int j = 0; j < 2; ++j) {
          const float term = pair[j];
          scores[i + j] = term <= g.masking_bias ? term : fmaf(scores[i + j], scale, term);
        }
      }
    };
    if (g.bias_key_stride == 1 && keys % 2 == 0 && first_key + 2 * N <= keys)
      return add([&](const Bias* row, int further) { return load_stored<Bias, 2>(row + key, further); });
    if (g.bias_key_stride == 1 && first_key + 2 * N <= keys) {
      return add([&](const Bias* row, int further) {
        return generate<2>([&](int j) { return (row + key)[further + j]; });
      });
    }
    const int last = g.bias_key_stride == 0 ? 0 : keys - 1;
    add([&](const Bias* row, int further) {
      return generate<2>([&](int j) { return row[min(key + further + j, last)]; });
    });
  }

  // The four lanes that share a row.
  __device__ static ThreadGroup quad() { return {4, 1}; }

  // Rows that have met only minus infinity get weights of 0.
  __device__ static float or_zero(float base) { return base == -INFINITY ? 0 : base; }

  // A base lags behind the largest score while the weights stay small, so most tiles rescale nothing.
  template <int N>
  __device__ void follow_largest(const float (&scores)[N], float scale) {
    constexpr float kMostBits = 6;
    float most[] = {base_[0], base_[1]};
    GRAVEN_UNROLL
    for (int i = 0; i < N; ++i) most[i % 4 / 2] = fmaxf(most[i % 4 / 2], scores[i]);
    if (!__any_sync(~0U, fmaxf(most[0] - base_[0], most[1] - base_[1]) * scale > kMostBits)) return;
    GRAVEN_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float largest = quad().largest(most[half]);
      const float decay = quick_exp2((base_[half] - or_zero(largest)) * scale);
      base_[half] = largest;
      total_[half] *= decay;
      GRAVEN_UNROLL
      for (int i = 2 * half; i < kSize / 2; i += 4) sums[i] *= decay, sums[i + 1] *= decay;
    }
  }

  template <int N>
  __device__ void weigh_row(float (&scores)[N], int half, float scale) {
    float shift = or_zero(base_[half]) * scale;
    // The rounding error of a large shift would show, and that of a mask of the lowest float is infinite.
    if (constexpr float kLarge = 64; fabsf(shift) > kLarge) {
      GRAVEN_UNROLL
      for (int i = 2 * half; i < N; i += 4) scores[i] -= base_[half], scores[i + 1] -= base_[half];
      shift = 0;
    }
    GRAVEN_UNROLL
    for (int first = 2 * half; first < 2 * half + 2; ++first) {
      GRAVEN_UNROLL
      for (int i = first; i < N; i += 4)
        total_[half] += scores[i] = quick_exp2(fmaf(scores[i], scale, -shift));
    }
  }

  float base_[2] = {-INFINITY, -INFINITY}, total_[2] = {};
};

}  // namespace graven::dnn::cuda
