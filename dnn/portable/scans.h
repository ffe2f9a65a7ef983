#pragma once

#include <cmath>

#include "base/type_list.h"
#include "dnn/math/elemwise.h"
#include "dnn/math/indexer.h"
#include "dnn/math/linear_attention.h"

namespace graven::dnn::portable {

// Each item is a line.
struct LogCumSumExp {
  AxisSplit x;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    double total = -INFINITY;
    for (int64_t i = 0; i < x.extent; ++i) {
      const int64_t at = x.line_start(item) + i * x.inner;
      const double value = io.load(0, at);
      const double larger = math::maximum(total, value);
      total = std::isinf(larger) ? larger : larger + std::log1p(std::exp(-std::fabs(total - value)));
      io.store(0, at, total);
    }
  }
};

// Each item is a column of a state, since a column reads no other.
struct LinearAttention : LinearAttentionGeometry {
  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    using Real = typename Io::Real;
    const int64_t column = item % value_size;
    const int64_t head = item / value_size % heads;
    const int64_t first_token = item / value_size / heads * tokens;
    const auto row = [&](int64_t i) { return item / value_size * state_size() + i * value_size + column; };
    for (int64_t i = 0; i < key_size; ++i) io.copy(LastState, row(i), State, row(i));

    for (int64_t token = first_token; token < first_token + tokens; ++token) {
      const int64_t step = token * heads + head;
      const int64_t key = key_at(token, head);
      const auto decayed = [&](int64_t i) {
        return io.stored(LastState, row(i)) * io.load(Decay, step * decay_size + i * decay_stride());
      };
      Real update = io.load(V, step * value_size + column);
      if (has_beta) {
        Real recalled = 0;
        for (int64_t i = 0; i < key_size; ++i) recalled += io.load(K, key + i) * decayed(i);
        update = io.load(Beta, step) * (update - recalled);
      }
      for (int64_t i = 0; i < key_size; ++i) {
        const Real next = decayed(i) + io.load(K, key + i) * update;
        io.store(LastState, row(i), next);
        if (keeps_states) io.store(States, step * state_size() + i * value_size + column, next);
      }
      for (int64_t reader = 0; reader < readers; ++reader) {
        const int64_t query = query_at(token, head, reader);
        Real y = 0;
        for (int64_t i = 0; i < key_size; ++i) y += io.load(Q, query + i) * io.stored(LastState, row(i));
        io.store(Y, y_at(token, head, reader) + column, y);
      }
    }
  }
};

using ScanFunctors = TypeList<LogCumSumExp, LinearAttention>;

}  // namespace graven::dnn::portable
