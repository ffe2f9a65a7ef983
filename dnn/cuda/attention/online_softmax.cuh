#pragma once

#include <cfloat>

#include "dnn/cuda/attention/attention.h"
#include "dnn/cuda/common/epilogue.cuh"
#include "dnn/cuda/common/mma.cuh"
#include "dnn/cuda/common/thread_group.cuh"

namespace graven::dnn::cuda {

// The weighted sums of values for a warp's 16 queries, which are rescaled as tiles of keys go by. Sums and
// scores lie as tensor cores leave them: four for every 8 columns.
template <int kSize>
class AttentionSums {
 public:
  float sums[kSize / 2] = {};

  // Turns the products of queries and keys into weights, and brings the earlier sums to the same scale.
  template <int N>
  __device__ void weigh(float (&scores)[N], const Attention& a, int n, int head, int first_query,
                        int first_key) {
    const AttentionGeometry& g = a.geometry;
    const int queries = g.queries, keys = g.keys, end = first_key + 2 * N;
    const auto adjust = [&](auto adjusted) {
      const int query = first_query + threadIdx.x % kWarp / 4, key = first_key + threadIdx.x % 4 * 2;
      GRAVEN_UNROLL
      for (int i = 0; i < N; ++i)
        scores[i] = adjusted(scores[i], query + i % 4 / 2 * 8, key + i / 4 * 8 + i % 2);
    };
    // To units of log 2. Plain scores leave that to the multiply-add before the exponential.
    float scale = static_cast<float>(g.scale) * kLog2E;
    if (g.has_bias || !(scale > 0)) {
      adjust([&](float score, int, int) { return score * scale; });
      scale = 1;
    }
    const auto add_bias = [&]<class T>(const T* bias) {
      bias += g.bias.at(n, head);
      adjust([&](float score, int query, int key) {
        const T stored = bias[min(query, queries - 1) * g.bias.row + min(key, keys - 1) * g.bias_key_stride];
        return in_bits(stored) + (static_cast<float>(stored) <= g.masking_bias ? 0 : score);
      });
    };
    if (g.has_bias)
      a.has_float32_bias ? add_bias(static_cast<const float*>(a.bias))
                         : add_bias(static_cast<const __half*>(a.bias));
    if (end > keys || (g.causal && end - 1 > first_query)) {
      adjust([&](float score, int query, int key) {
        return key >= keys || (g.causal && key > query) ? -INFINITY : score;
      });
    }
    GRAVEN_UNROLL
    for (int half = 0; half < 2; ++half) weigh_row(scores, half, scale);
  }

  // Of the lane's upper or lower row: the score, in units of log 2, that has a weight of 1, and all its
  // weights.
  __device__ float largest(int half) const { return largest_[half]; }
  __device__ float total(int half) const { return quad().sum(total_[half]); }

  // Turns the sums into weighted means.
  __device__ void finish(const AttentionGeometry& g) {
    GRAVEN_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float weights = total(half), factor = quick_reciprocal(weights);
      const bool gives_zeros = g.gives_zeros(weights);
      GRAVEN_UNROLL
      for (int first = 2 * half; first < 2 * half + 2; ++first) {
        GRAVEN_UNROLL
        for (int i = first; i < kSize / 2; i += 4) sums[i] = gives_zeros ? 0 : sums[i] * factor;
      }
    }
  }

 private:
  __device__ static float in_bits(__half bias) { return kLog2E * __half2float(bias); }
  // A mask of the lowest float must stay finite, or a row of them would have no softmax.
  __device__ static float in_bits(float bias) {
    constexpr float kLowest = -FLT_MAX / 2;
    return kLog2E * (bias < kLowest && bias >= -FLT_MAX ? kLowest : bias);
  }

  // The four lanes that share a row.
  __device__ static ThreadGroup quad() { return {4, 1}; }

  template <int N>
  __device__ void weigh_row(float (&scores)[N], int half, float scale) {
    float most = -INFINITY;
    GRAVEN_UNROLL
    for (int i = 2 * half; i < N; i += 4) most = fmaxf(most, fmaxf(scores[i], scores[i + 1]));
    most = fmaxf(largest_[half], quad().largest(most) * scale);
    const float shift = most == -INFINITY ? 0 : most, decay = quick_exp2(largest_[half] - shift);
    largest_[half] = most;
    total_[half] *= decay;
    // The largest score must cancel the shift, whose rounding error is here no longer small.
    if (constexpr float kHuge = 1 << 20; fabsf(shift) > kHuge) {
      GRAVEN_UNROLL
      for (int i = 2 * half; i < N; i += 4) scores[i] *= scale, scores[i + 1] *= scale;
      scale = 1;
    }
    GRAVEN_UNROLL
    for (int first = 2 * half; first < 2 * half + 2; ++first) {
      GRAVEN_UNROLL
      for (int i = first; i < N; i += 4)
        total_[half] += scores[i] = quick_exp2(fmaf(scores[i], scale, -shift));
      GRAVEN_UNROLL
      for (int i = first; i < kSize / 2; i += 4) sums[i] *= decay;
    }
  }

  float largest_[2] = {-INFINITY, -INFINITY}, total_[2] = {};
};

}  // namespace graven::dnn::cuda
