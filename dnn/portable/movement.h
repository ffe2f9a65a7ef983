#pragma once

#include "base/type_list.h"
#include "dnn/math/indexer.h"
#include "schema/indexing.h"

// Each item is one element of the output.
namespace graven::dnn::portable {

struct StridedCopy {
  Indexer source;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    io.copy(0, item, 0, source(item));
  }
};

// With zeros.
struct Fill {
  int output = 0;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    io.store(output, item, typename Io::Real{});
  }
};

struct Iota {
  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    io.store(0, item, item);
  }
};

struct PaddedAxis {
  int64_t in, out, before;

  // The input element that an output element shows, or -1 for the constant.
  GRAVEN_HOST_DEVICE int64_t source(schema::BorderMode mode, int64_t element) const {
    const int64_t at = element - before;
    if (at >= 0 && at < in) return at;
    switch (mode) {
      case schema::BorderMode::Constant: return -1;
      case schema::BorderMode::Edge: return at < 0 ? 0 : in - 1;
      case schema::BorderMode::Wrap: return (at % in + in) % in;
      default: {
        if (in == 1) return 0;
        const int64_t phase = (at < 0 ? -at : at) % (2 * in - 2);
        return phase < in ? phase : 2 * in - 2 - phase;
      }
    }
  }
};

struct Pad {
  schema::BorderMode mode;
  int rank;
  PaddedAxis axes[Indexer::kMaxAxes];

  // For a position over the first `count` axes of the output, that in the input, or -1 for the constant.
  GRAVEN_HOST_DEVICE int64_t source(int64_t position, int count) const {
    int64_t offset = 0;
    int64_t stride = 1;
    for (int axis = count - 1; axis >= 0; --axis) {
      const int64_t element = axes[axis].source(mode, position % axes[axis].out);
      if (element < 0) return -1;
      offset += element * stride;
      stride *= axes[axis].in;
      position /= axes[axis].out;
    }
    return offset;
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const int64_t from = source(item, rank);
    from < 0 ? io.copy(0, item, 1, 0) : io.copy(0, item, 0, from);
  }
};

// Its tensors are (outer, positions, parts, width). Each pair of an outer index and a part is a line.
struct CacheAppend {
  int64_t outer, parts, width;
  int64_t past, rows, length;  // Positions.
  int64_t lines_per_sample;    // 0 without begins and ends.

  GRAVEN_HOST_DEVICE int64_t offset(int64_t line, int64_t position, int64_t positions) const {
    return (((line / parts) * positions + position) * parts + line % parts) * width;
  }

  // A line has its past before `kept`, rows from `begin` to before `end`, and zeros elsewhere.
  struct Bounds {
    int64_t kept, begin, end;
  };
  GRAVEN_HOST_DEVICE Bounds bounds(int64_t begin, int64_t end) const {
    const auto within = [](int64_t x, int64_t low, int64_t high) {
      return x < low ? low : x > high ? high : x;
    };
    begin = within(begin, 0, length);
    return {within(begin, 0, past), begin, within(end, begin, within(begin + rows, 0, length))};
  }

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const int64_t position = item / width / parts % length, column = item % width;
    const int64_t line = item / width / parts / length * parts + item / width % parts;
    const Bounds own = lines_per_sample == 0 ? bounds(past, length)
                                             : bounds(io.integer(2, line / lines_per_sample),
                                                      io.integer(3, line / lines_per_sample));
    if (position < own.kept) {
      if (io.outputs[0].data != io.inputs[0].data) io.copy(0, item, 0, offset(line, position, past) + column);
    } else if (position >= own.begin && position < own.end) {
      io.copy(0, item, 1, offset(line, position - own.begin, rows) + column);
    } else {
      io.store(0, item, 0);
    }
  }
};

using MovementFunctors = TypeList<CacheAppend, Fill, Iota, Pad, StridedCopy>;

}  // namespace graven::dnn::portable
