#pragma once

#include <type_traits>

#include "base/type_list.h"
#include "dnn/math/elemwise.h"
#include "dnn/math/indexer.h"
#include "schema/indexing.h"

// Input 1 holds indices into input 0, and input 2 the updates of a scatter.
namespace graven::dnn::portable {

// x is (blocks, extents..., run), and each tuple of indices picks one run of a block.
struct Runs {
  int64_t tuples;          // Per block.
  bool tuples_are_shared;  // Between the blocks.
  int64_t run;
  int depth;
  int64_t extents[Indexer::kMaxAxes];

  // Where run `picked` of the result starts in x, or -1 if the run has failed.
  template <class Io>
  GRAVEN_HOST_DEVICE int64_t start(const Io& io, int64_t picked) const {
    const int64_t tuple = tuples_are_shared ? picked % tuples : picked;
    int64_t offset = picked / tuples;
    for (int axis = 0; axis < depth; ++axis) {
      int64_t index = io.integer(1, tuple * depth + axis);
      if (!io.resolve(index, extents[axis])) return -1;
      offset = offset * extents[axis] + index;
    }
    return offset * run;
  }
};

// Each item is one element of the output.
struct Gather {
  Runs runs;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const int64_t start = runs.start(io, item / runs.run);
    if (start >= 0) io.copy(0, item, 0, start + item % runs.run);
  }
};

// Each index stands for the element of x at its own position, but for one axis.
struct Elements {
  Indexer line;  // From a position among the indices, where its line starts in x.
  int64_t extent, stride;

  // -1 if the run has failed.
  template <class Io>
  GRAVEN_HOST_DEVICE int64_t offset(const Io& io, int64_t position) const {
    int64_t index = io.integer(1, position);
    return io.resolve(index, extent) ? line(position) + index * stride : -1;
  }
};

struct GatherElements {
  Elements elements;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const int64_t from = elements.offset(io, item);
    if (from >= 0) io.copy(0, item, 0, from);
  }
};

template <class Io>
GRAVEN_HOST_DEVICE void update(const Io& io, schema::ScatterMode mode, int64_t to, int64_t from) {
  using Scatter = schema::ScatterMode;
  if (mode == Scatter::Replace) return io.copy(0, to, 2, from);
  io.with_number_type(0, [&](auto zero) {
    using T = decltype(zero);
    const T a = io.template stored<T>(0, to);
    const T b = io.template load<T>(2, from);
    if (mode == Scatter::Max || mode == Scatter::Min) {
      io.store(0, to, mode == Scatter::Max ? math::maximum(a, b) : math::minimum(a, b));
    } else if constexpr (std::is_integral_v<T>) {
      const auto wrapping = static_cast<uint64_t>(a);
      io.store(0, to, mode == Scatter::Add ? wrapping + b : wrapping * b);
    } else {
      io.store(0, to, mode == Scatter::Add ? a + b : a * b);
    }
  });
}

// Updates that may meet belong to one item, which applies them in order. Here that is a position in the run.
struct Scatter {
  Runs runs;
  schema::ScatterMode mode;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    for (int64_t tuple = 0; tuple < runs.tuples; ++tuple) {
      const int64_t start = runs.start(io, tuple);
      if (start < 0) return;
      update(io, mode, start + item, tuple * runs.run + item);
    }
  }
};

// Each item is a line of the indices.
struct ScatterElements {
  Elements elements;
  AxisSplit indices;
  schema::ScatterMode mode;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    for (int64_t i = 0; i < indices.extent; ++i) {
      const int64_t position = indices.line_start(item) + i * indices.inner;
      const int64_t to = elements.offset(io, position);
      if (to < 0) return;
      update(io, mode, to, position);
    }
  }
};

using IndexingFunctors = TypeList<Gather, GatherElements, Scatter, ScatterElements>;

}  // namespace graven::dnn::portable
