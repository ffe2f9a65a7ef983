#pragma once

#include <cstdint>

#include "dnn/math/host_device.h"

namespace graven::dnn {

// A `token` counts through the whole batch, and a `head` is one of v and the state.
struct LinearAttentionGeometry {
  enum Input : uint8_t { Q, K, V, State, Decay, Beta };
  enum Output : uint8_t { Y, LastState, States };

  int64_t batch, tokens, query_heads, key_heads, heads;
  int64_t key_size, value_size, decay_size;
  int64_t readers;  // The heads of y for each of the state.
  bool has_beta, keeps_states;

  GRAVEN_HOST_DEVICE int64_t state_size() const { return key_size * value_size; }
  GRAVEN_HOST_DEVICE int64_t decay_stride() const { return decay_size == 1 ? 0 : 1; }

  GRAVEN_HOST_DEVICE int64_t key_at(int64_t token, int64_t head) const {
    return (token * key_heads + head * key_heads / heads) * key_size;
  }
  GRAVEN_HOST_DEVICE int64_t query_at(int64_t token, int64_t head, int64_t reader) const {
    return (token * query_heads + (head * readers + reader) * query_heads / (heads * readers)) * key_size;
  }
  GRAVEN_HOST_DEVICE int64_t y_at(int64_t token, int64_t head, int64_t reader) const {
    return ((token * heads + head) * readers + reader) * value_size;
  }
};

}  // namespace graven::dnn
