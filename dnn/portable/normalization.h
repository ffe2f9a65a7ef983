#pragma once

#include <cmath>

#include "base/type_list.h"
#include "dnn/math/indexer.h"

namespace graven::dnn::portable {

// Each item is a line.
struct SoftmaxBackward {
  AxisSplit y;
  bool log;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const int64_t begin = y.line_start(item);
    const int64_t end = begin + y.extent * y.inner;
    double sum = 0;
    for (int64_t at = begin; at < end; at += y.inner) sum += io.load(1, at) * (log ? 1 : io.load(0, at));
    const auto total = static_cast<typename Io::Real>(sum);
    for (int64_t at = begin; at < end; at += y.inner)
      io.store(0, at,
               log ? io.load(1, at) - std::exp(io.load(0, at)) * total
                   : io.load(0, at) * (io.load(1, at) - total));
  }
};

// Each item of Sum is one part of one channel, each of Total a channel, and each of Spread an element. The
// workspace holds two sums per part.
struct BatchNormBackward {
  enum class Phase { Sum, Total, Spread };
  enum Input { X, Dy, Mean, Scale, Gamma };

  Phase phase;
  Indexer kept, reduced;
  Indexer channel_at;
  int64_t channels, count, parts;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    using Real = typename Io::Real;
    const int64_t c = phase == Phase::Spread ? channel_at(item) : item % channels;
    const Real mean = io.load(Mean, c);
    const Real scale = io.load(Scale, c);
    double* sums = io.template scratch<double>();
    if (phase == Phase::Spread) {
      const Real correction = (io.load(X, item) - mean) * scale * Real(sums[2 * c]) + Real(sums[2 * c + 1]);
      return io.store(2, item, io.load(Gamma, c) * scale * (io.load(Dy, item) - correction / Real(count)));
    }
    double dgamma = 0;
    double dbeta = 0;
    if (phase == Phase::Sum) {
      const int64_t start = kept(c);
      const int64_t length = (count + parts - 1) / parts;
      for (int64_t i = item / channels * length, end = i + length; i < end && i < count; ++i) {
        const int64_t at = start + reduced(i);
        dgamma += io.load(Dy, at) * (io.load(X, at) - mean) * scale;
        dbeta += io.load(Dy, at);
      }
    } else {
      for (int64_t part = 0; part < parts; ++part) {
        dgamma += sums[2 * (part * channels + c)];
        dbeta += sums[2 * (part * channels + c) + 1];
      }
      io.store(0, c, dgamma);
      io.store(1, c, dbeta);
    }
    sums[2 * item] = dgamma;
    sums[2 * item + 1] = dbeta;
  }
};

// The items are the rows, for dx, then the columns, for dgamma and dbeta.
struct LayerNormBackward {
  int64_t rows, columns;
  bool is_affine, rms;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    using Real = typename Io::Real;
    const int mean = is_affine ? 3 : 2;
    const auto normal = [&](int64_t row, int64_t i) {
      return (io.load(1, row * columns + i) - io.load(mean, row)) * io.load(mean + 1, row);
    };
    const auto scaled = [&](int64_t i) {
      return io.load(0, item * columns + i) * (is_affine ? io.load(2, i) : 1);
    };
    double along = 0;
    double plain = 0;
    if (item >= rows) {
      const int64_t column = item - rows;
      for (int64_t row = 0; row < rows; ++row) {
        along += io.load(0, row * columns + column) * normal(row, column);
        plain += io.load(0, row * columns + column);
      }
      io.store(1, column, along);
      return io.store(2, column, plain);
    }
    for (int64_t i = 0; i < columns; ++i) {
      along += scaled(i) * normal(item, i);
      plain += rms ? 0 : scaled(i);
    }
    for (int64_t i = 0; i < columns; ++i) {
      const Real correction = (Real(plain) + normal(item, i) * Real(along)) / Real(columns);
      io.store(0, item * columns + i, io.load(mean + 1, item) * (scaled(i) - correction));
    }
  }
};

using NormalizationFunctors = TypeList<BatchNormBackward, LayerNormBackward, SoftmaxBackward>;

}  // namespace graven::dnn::portable
