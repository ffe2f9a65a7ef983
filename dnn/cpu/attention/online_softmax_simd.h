#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <span>

// The softmax of attention, a block of keys at a time. What was summed before is scaled down whenever a
// larger score appears.
namespace graven::dnn::cpu::simd {

struct Query {
  const float* bias;  // From key 0 on, or null.
  int64_t visible_keys;
  float* out;

  float largest = -INFINITY;
  float total = 0;  // Of the weights.
  float kept = 0;   // The factor on the blocks before this one.
};

// The products of queries with the keys from `first_key` on.
struct ScoreBlock {
  float* scores;  // Each row has room for a whole number of vectors.
  int64_t stride;
  int64_t first_key, keys;
  float scale;
  int64_t bias_stride;  // 0 or 1.
  float masking_bias;   // A bias of at most this replaces its score.
};

// Without a bias, a positive scale keeps the order of the scores, and so can wait for the exponentials. Then
// Query::largest is not scaled.
inline bool scales_late(bool has_bias, float scale) {
  return !has_bias && scale > 0 && scale * std::numbers::log2e_v<float> < INFINITY;
}

struct OnlineSoftmaxKernels {
  // Turns the scores into weights, which are 0 for hidden keys, and updates the queries.
  void (*weigh)(const ScoreBlock& block, std::span<Query> queries);
  // Adds a dense row of weighted values to the result of each query. The last block divides by the total.
  void (*accumulate)(const float* values, int64_t size, std::span<const Query> queries, bool is_first,
                     bool is_last);
  // sums += values * factor.
  void (*add_scaled)(const float* values, float factor, float* sums, int64_t size);
};

const OnlineSoftmaxKernels& online_softmax_kernels();

}  // namespace graven::dnn::cpu::simd
