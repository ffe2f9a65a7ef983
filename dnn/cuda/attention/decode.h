#pragma once

#include "dnn/cuda/attention/attention.h"
#include "dnn/portable/movement.h"

namespace graven::dnn::cuda {

// Attention for very few queries, without tensor cores. A block takes one query of a few heads that share
// their keys, and a part of those keys. A few lanes take each key, a vector each.
struct DecodeAttention {
  static constexpr int kWarps = 16, kMostHeads = 4;

  // Keys or values that the kernel itself appends to a cache, as its node would.
  struct Appended {
    portable::CacheAppend geometry;
    const void *past, *rows;
    const int64_t *begins, *ends;  // Or null.
  };

  Attention attention;
  int lanes_per_key;  // A power of two.
  int heads_per_block, blocks_per_key_head;
  int parts, keys_per_part;  // A second kernel joins several parts.
  float* workspace;          // For each query and part, two floats more than its values.
  bool appends;              // Then k and v are written.
  Appended keys, values;
};

void run(const Queue& queue, const DecodeAttention& attention);

}  // namespace graven::dnn::cuda
