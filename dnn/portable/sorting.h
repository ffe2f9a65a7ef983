#pragma once

#include "dnn/portable/selection.h"

// A merge sort of row indices, which go back and forth between output 0 and the workspace.
namespace graven::dnn::portable {

// Whether row a of input 0 comes strictly before row b.
template <class Io>
GRAVEN_HOST_DEVICE bool is_row_below(const Io& io, int64_t width, int64_t a, int64_t b) {
  bool below = false;
  io.with_number_type(0, [&](auto zero) {
    for (int64_t column = 0; column < width; ++column) {
      const auto left = io.template load<decltype(zero)>(0, a * width + column);
      const auto right = io.template load<decltype(zero)>(0, b * width + column);
      below = is_below(left, right);
      if (below || is_below(right, left)) return;
    }
  });
  return below;
}

// Merges each pair of sorted runs. Each item is a chunk of one pair's result, and finds its start by
// bisection.
struct MergeRuns {
  int64_t rows, width;
  int64_t run, chunk;  // Powers of two. Runs of one row are the input itself.
  bool writes_output;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    auto* output = static_cast<int64_t*>(io.outputs[0].data);
    const int64_t* from = writes_output ? io.template scratch<int64_t>() : output;
    int64_t* to = writes_output ? output : io.template scratch<int64_t>();
    const auto row = [&](int64_t at) { return run == 1 ? at : from[at]; };
    const auto within = [](int64_t at, int64_t end) { return at < end ? at : end; };

    const int64_t first = item * chunk;
    const int64_t begin = first - first % (2 * run);
    const int64_t middle = within(begin + run, rows);
    const int64_t end = within(middle + run, rows);
    // The earlier results took the left run up to `left`, and the rest from the right one.
    const auto right_for = [&](int64_t left) { return middle + (first - left); };
    int64_t left = first - within(first - begin, end - middle);
    for (int64_t high = within(first, middle); left < high;) {
      const int64_t guess = (left + high) / 2;
      if (is_row_below(io, width, row(right_for(guess) - 1), row(guess))) {
        high = guess;
      } else {
        left = guess + 1;
      }
    }
    int64_t right = right_for(left);
    for (int64_t at = first; at < within(first + chunk, end); ++at) {
      const bool takes_right =
          left == middle || (right < end && is_row_below(io, width, row(right), row(left)));
      to[at] = row(takes_right ? right++ : left++);
    }
  }
};

// Each item is a place in the order.
struct MarkNewRows {
  int64_t width;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const auto* order = static_cast<const int64_t*>(io.outputs[0].data);
    io.store(1, item, item == 0 || is_row_below(io, width, order[item - 1], order[item]));
  }
};

using SortingFunctors = TypeList<MergeRuns, MarkNewRows>;

}  // namespace graven::dnn::portable
