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

using MovementFunctors = TypeList<Fill, Iota, Pad, StridedCopy>;

}  // namespace graven::dnn::portable
