#pragma once

#include <cmath>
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

// Under AttentionMask::Select, the largest bias that masks its key.
inline constexpr float kSelectingBias = -1e25F;

struct AttentionGeometry {
  int64_t batch, heads, key_heads, queries, keys, size, value_size;
  HeadRows q, k, v, out;
  bool has_bias;
  HeadRows bias;  // A stride is 0 where it broadcasts.
  int64_t bias_key_stride;
  double scale;
  bool causal;
  float masking_bias;  // A bias of at most this is its key's whole score. NaN if there is none such.
  bool excludes_masked, zeroes_nan_weights;

  GRAVEN_HOST_DEVICE int64_t key_head_of(int64_t head) const { return head / (heads / key_heads); }
  GRAVEN_HOST_DEVICE int64_t visible_keys(int64_t query) const {
    return causal && query < keys ? query + 1 : keys;
  }
  // Whether a query with this bias for a visible key leaves its value unread.
  GRAVEN_HOST_DEVICE bool excludes(double key_bias) const { return excludes_masked && key_bias == -INFINITY; }
  // Whether a GEMM of all weights and values would multiply some value that must not be read by zero.
  GRAVEN_HOST_DEVICE bool hides_values() const { return causal || (has_bias && excludes_masked); }
  // Whether a query's result is zero, given the sum of its weights. That is 0 if all its scores are -inf.
  GRAVEN_HOST_DEVICE bool gives_zeros(float total) const {
    return keys == 0 || (excludes_masked && total == 0) || (zeroes_nan_weights && !(total > 0));
  }
};

}  // namespace graven::dnn
