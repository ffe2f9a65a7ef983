#pragma once

#include <cuda.h>

#include "dnn/cuda/queue.h"
#include "dnn/math/attention.h"

namespace graven::dnn::cuda {

// No kernel ever holds all the scores: the softmax is rescaled as blocks of keys go by.
struct Attention {
  DType dtype;
  AttentionGeometry geometry;
  const void *q, *k, *v, *bias;
  void* y;
  bool has_wide_bias;  // float32, beside float16.
};

// Any sizes and float type, a warp per query.
void run_row_attention(const Queue& queue, const Attention& attention);

// Tensor cores multiply hidden values by zero, which makes a NaN of one that is not finite. This computes
// the rows that hold a NaN again.
void repair_attention(const Queue& queue, const Attention& attention);

// float16 on tensor cores.
bool has_tiled_attention(DType dtype, const AttentionGeometry& geometry);
void run_tiled_attention(const Queue& queue, const Attention& attention);

// The same problems on Hopper's warpgroups. TMA moves so many rows of a head at a time.
struct AttentionMaps {
  static constexpr int kQueries = 16, kKeys = 64;

  CUtensorMap q, k, v, y;
};
void run_warpgroup_attention(const Queue& queue, const Attention& attention, const AttentionMaps& maps);

}  // namespace graven::dnn::cuda
