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
  bool has_float32_bias;
};

// Any sizes and float type, a warp per query.
void run_row_attention(const Queue& queue, const Attention& attention);

// Computes the rows that hold a NaN again, by their definition.
void repair_attention(const Queue& queue, const Attention& attention);

// float16, bfloat16 or float32 on any tensor cores.
struct TiledAttention {
  static constexpr int kQueries = 64;                           // Of a block.
  static constexpr int kSizes[] = {32, 64, 96, 128, 160, 256};  // Heads are padded to one of these.

  static constexpr int keys_per_tile(int size, int element_bytes) {
    return element_bytes == 2 ? (size <= 128 ? 64 : 32) : (size <= 128 ? 32 : 16);
  }

  Attention attention;
  int size_index, shared_bytes;
  int64_t blocks;
  // Where the blocks would leave most of the chip idle, several share the keys, and a second kernel joins
  // their results.
  int parts, keys_per_part;
  float* workspace;  // For each query and part, two floats more than its values.
};

void run(const Queue& queue, const TiledAttention& attention);

// float16 on Hopper's warpgroups, for heads of up to 128 in whole vectors. TMA moves so many rows of a head
// at a time.
struct AttentionMaps {
  static constexpr int kQueries = 16, kKeys = 64;

  CUtensorMap q, k, v, y;
};
void run_warpgroup_attention(const Queue& queue, const Attention& attention, const AttentionMaps& maps);

}  // namespace graven::dnn::cuda
