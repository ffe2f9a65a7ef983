#pragma once

#include <cstdint>

#include "dnn/math/host_device.h"

namespace graven::dnn {

// Where the rows of one operand lie. The elements of a row are contiguous.
struct HeadRows {
  int input = 0;  // Which of the node's inputs holds them.
  int64_t start = 0, sample = 0, head = 0, row = 0;

  GRAVEN_HOST_DEVICE int64_t at(int64_t n, int64_t h, int64_t position = 0) const {
    return start + n * sample + h * head + position * row;
  }
};

struct AttentionGeometry {
  int64_t batch, heads, key_heads, queries, keys, size, value_size;
  HeadRows q, k, v, out;
  bool has_bias;
  HeadRows bias;  // A stride is 0 where it broadcasts.
  int64_t bias_key_stride;
  double scale;
  bool causal;

  GRAVEN_HOST_DEVICE int64_t key_head_of(int64_t head) const { return head / (heads / key_heads); }
  GRAVEN_HOST_DEVICE int64_t visible_keys(int64_t query) const {
    return causal && query < keys ? query + 1 : keys;
  }
};

}  // namespace graven::dnn
