#include "dnn/geometry.h"
#include "dnn/portable/launch_list.h"
#include "schema/tensor.h"

namespace graven::dnn::portable {
namespace {

LaunchList slice(const Problem& problem) {
  const Shape& steps = problem.param.as<schema::SliceParam>().steps;
  const TensorDesc& y = problem.outputs[0];
  Shape strides = contiguous_strides(problem.inputs[0].shape);
  int64_t start = 0;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    start += problem.dims[axis] * strides[axis];
    if (y.shape[axis] > 1) strides[axis] *= steps[axis];
  }
  return {{{StridedCopy{make_indexer(y.shape, strides, start)}, y.count()}}};
}

LaunchList broadcast(const Problem& problem) {
  const TensorDesc& y = problem.outputs[0];
  return {{{StridedCopy{broadcast_indexer(problem.inputs[0].shape, y.shape)}, y.count()}}};
}

LaunchList iota(const Problem& problem) {
  return {{{Iota{}, problem.outputs[0].count(), 1}}};
}

// Neighbouring axes without padding become one.
LaunchList pad(const Problem& problem) {
  const TensorDesc& y = problem.outputs[0];
  Pad functor{.mode = problem.param.as<schema::PadParam>().mode, .rank = 0};
  for (size_t axis = 0; axis < y.rank(); ++axis) {
    const PaddedAxis next{problem.inputs[0].shape[axis], y.shape[axis], problem.dims[axis]};
    PaddedAxis* last = functor.rank > 0 ? &functor.axes[functor.rank - 1] : nullptr;
    if (last != nullptr && last->in == last->out && next.in == next.out) {
      last->in = last->out *= next.in;
    } else {
      functor.axes[functor.rank++] = next;
    }
  }
  return {{{functor, y.count(), 30}}};
}

LaunchList cache_append(const Problem& problem) {
  const TensorDesc& y = problem.outputs[0];
  const size_t axis = normalize_axis(problem.param.as<schema::AxisParam>().axis, y.rank());
  const AxisSplit whole = split_at(y.shape, static_cast<int64_t>(axis));
  const int64_t samples = problem.inputs.size() > 2 ? problem.inputs[2].count() : 0;
  const int64_t parts = axis == 0 && samples > 0 ? samples : 1;
  const CacheAppend functor{.outer = whole.outer,
                            .parts = parts,
                            .width = whole.inner / parts,
                            .past = problem.inputs[0].shape[axis],
                            .rows = problem.inputs[1].shape[axis],
                            .length = whole.extent,
                            .lines_per_sample = samples > 0 ? whole.outer * parts / samples : 0};
  return {{{functor, y.count(), 30}}};
}

}  // namespace

Rows movement_rows() {
  return {{"Slice", slice},
          {"Broadcast", broadcast},
          {"Iota", iota},
          {"Pad", pad},
          {"CacheAppend", cache_append}};
}

}  // namespace graven::dnn::portable
