#pragma once

#include <type_traits>

#include "base/type_list.h"
#include "dnn/math/elemwise.h"
#include "dnn/math/indexer.h"

namespace graven::dnn::portable {

// A binary heap of indices, `stride` apart. No index comes `before` the one on top.
template <class Before>
struct IndexHeap {
  int64_t* data;
  int64_t stride, size;
  Before before;

  GRAVEN_HOST_DEVICE int64_t& at(int64_t place) const { return data[place * stride]; }

  GRAVEN_HOST_DEVICE void put(int64_t place, int64_t index) const {
    for (int64_t child = 2 * place + 1; child < size; place = child, child = 2 * child + 1) {
      if (child + 1 < size && before(at(child + 1), at(child))) ++child;
      if (!before(at(child), index)) break;
      at(place) = at(child);
    }
    at(place) = index;
  }

  GRAVEN_HOST_DEVICE void arrange() const {
    for (int64_t place = size / 2 - 1; place >= 0; --place) put(place, at(place));
  }

  // Moves the top to just behind the shrunken heap.
  GRAVEN_HOST_DEVICE int64_t pop() {
    const int64_t top = at(0);
    --size;
    put(0, at(size));
    return at(size) = top;
  }
};

// A total order, with NaN at the top.
template <class T>
GRAVEN_HOST_DEVICE bool is_below(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return a < b;
  } else {
    return a < b || (std::isnan(b) && !std::isnan(a));
  }
}

// Each item is a line. The output's indices serve as a heap of the best so far, with the worst on top.
struct TopK {
  AxisSplit x, y;
  bool largest;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const int64_t from = x.line_start(item);
    const int64_t to = y.line_start(item);
    io.with_number_type(0, [&](auto zero) {
      const auto is_worse = [&](int64_t i, int64_t j) {
        const auto a = io.template load<decltype(zero)>(0, from + (largest ? i : j) * x.inner);
        const auto b = io.template load<decltype(zero)>(0, from + (largest ? j : i) * x.inner);
        return is_below(a, b) || (i > j && !is_below(b, a));
      };
      IndexHeap<decltype(is_worse)> heap{static_cast<int64_t*>(io.outputs[1].data) + to, y.inner, y.extent,
                                         is_worse};
      for (int64_t i = 0; i < y.extent; ++i) heap.at(i) = i;
      heap.arrange();
      for (int64_t i = y.extent; i < x.extent; ++i) {
        if (is_worse(heap.at(0), i)) heap.put(0, i);
      }
      while (heap.size > 0) {
        const int64_t index = heap.pop();
        io.copy(0, to + heap.size * y.inner, 0, from + index * x.inner);
      }
    });
  }
};

// Each item is a line.
struct Cumulative {
  AxisSplit x;
  bool product, exclusive, reverse;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    io.with_number_type(0, [&](auto zero) {
      // Integers wrap, and a long sum of floats must not drift.
      using Total = std::conditional_t<std::is_integral_v<decltype(zero)>, uint64_t, double>;
      Total total = product ? 1 : 0;
      const int64_t start = x.line_start(item);
      for (int64_t i = 0; i < x.extent; ++i) {
        const int64_t at = start + (reverse ? x.extent - 1 - i : i) * x.inner;
        const auto value = static_cast<Total>(io.template load<decltype(zero)>(0, at));
        const Total next = product ? total * value : total + value;
        io.store(0, at, exclusive ? total : next);
        total = next;
      }
    });
  }
};

// Each item is a chunk of the input. A first launch counts in each chunk, and a second writes.
struct NonZero {
  bool counts;
  int64_t elements, chunks, chunk_size;
  int rank;
  int64_t extents[Indexer::kMaxAxes];

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    int64_t* found = io.template scratch<int64_t>();
    const int64_t begin = item * chunk_size;
    const int64_t end = begin + chunk_size < elements ? begin + chunk_size : elements;
    if (counts) {
      found[item] = 0;
      for (int64_t i = begin; i < end; ++i) found[item] += io.load(0, i) != 0 ? 1 : 0;
      return;
    }
    int64_t row = 0;
    int64_t total = 0;
    for (int64_t chunk = 0; chunk < chunks; total += found[chunk++]) {
      if (chunk == item) row = total;
    }
    if (item == 0) io.store(1, 0, total);
    for (int64_t i = begin; i < end; ++i) {
      if (io.load(0, i) != 0) write(io, row++, i);
      if (i >= total) write(io, i, 0);
    }
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void write(const Io& io, int64_t row, int64_t position) const {
    for (int axis = rank - 1; axis >= 0; position /= extents[axis--])
      io.store(0, row * rank + axis, position % extents[axis]);
  }
};

// Each item is one class of one sample, whose candidates are a heap in the workspace.
struct NonMaxSuppression {
  int64_t classes, boxes, slots;
  bool centered;

  template <class Real>
  struct Span {
    Real low, high;
  };

  template <class Io, class Real = typename Io::Real>
  GRAVEN_HOST_DEVICE Span<Real> span(const Io& io, int64_t box, int axis) const {
    const Real a = io.load(0, 4 * box + axis);
    const Real b = io.load(0, 4 * box + axis + 2);
    if (centered) return {a - b / 2, a + b / 2};
    return a < b ? Span<Real>{a, b} : Span<Real>{b, a};
  }

  // Intersection over union.
  template <class Io, class Real = typename Io::Real>
  GRAVEN_HOST_DEVICE Real overlap(const Io& io, int64_t first, int64_t second) const {
    Real shared = 1;
    Real areas[2] = {1, 1};
    for (int axis = 0; axis < 2; ++axis) {
      const Span<Real> a = span(io, first, axis);
      const Span<Real> b = span(io, second, axis);
      const Real length = math::minimum(a.high, b.high) - math::maximum(a.low, b.low);
      if (!(length > 0)) return 0;
      shared *= length;
      areas[0] *= a.high - a.low;
      areas[1] *= b.high - b.low;
    }
    return shared / (areas[0] + areas[1] - shared);
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const auto score = [&](int64_t box) { return io.load(1, item * boxes + box); };
    const auto is_better = [&](int64_t i, int64_t j) {
      return score(i) > score(j) || (score(i) == score(j) && i < j);
    };
    IndexHeap<decltype(is_better)> heap{io.template scratch<int64_t>() + item * boxes, 1, 0, is_better};
    for (int64_t box = 0; box < boxes; ++box) {
      if (score(box) > io.load(4, 0)) heap.at(heap.size++) = box;
    }
    heap.arrange();

    const int64_t first_box = item / classes * boxes;
    int64_t kept = 0;
    while (heap.size > 0 && kept < slots && kept < io.integer(2, 0)) {
      const int64_t box = heap.pop();
      bool is_free = true;
      for (int64_t slot = 0; is_free && slot < kept; ++slot) {
        const int64_t other = io.template stored<int64_t>(0, item * slots + slot);
        is_free = !(overlap(io, first_box + box, first_box + other) > io.load(3, 0));
      }
      if (is_free) io.store(0, item * slots + kept++, box);
    }
    while (kept < slots) io.store(0, item * slots + kept++, -1);
  }
};

using SelectionFunctors = TypeList<Cumulative, NonMaxSuppression, NonZero, TopK>;

}  // namespace graven::dnn::portable
