#include "dnn/geometry.h"

#include <algorithm>

#include "base/elemwise_modes.h"
#include "schema/convolution.h"
#include "schema/matmul.h"
#include "schema/pooling.h"

namespace graven::dnn {

static_assert(Indexer::kMaxAxes == kMaxRank);

Indexer make_indexer(const Shape& extents, const Shape& strides, int64_t start) {
  Indexer indexer{.start = start};
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    if (extents[axis] == 1) continue;
    const int last = indexer.rank - 1;
    if (last >= 0 && indexer.strides[last] == strides[axis] * extents[axis]) {
      indexer.extents[last] *= extents[axis];
    } else {
      indexer.extents[indexer.rank++] = extents[axis];
    }
    indexer.strides[indexer.rank - 1] = strides[axis];
  }
  if (indexer.rank == 0) indexer.extents[indexer.rank++] = 1;
  return indexer;
}

Indexer broadcast_indexer(const Shape& from, const Shape& to) {
  Shape strides = contiguous_strides(from);
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), to.size() - from.size(), 0);
  return make_indexer(to, strides);
}

Indexer transpose_indexer(const Shape& from, const Axes& permutation) {
  return make_indexer(permuted(from, permutation), permuted(contiguous_strides(from), permutation));
}

AxisSplit split_at(const Shape& shape, int64_t axis) {
  axis = normalize_axis(axis, shape.size());
  return {element_count(std::span(shape).first(axis)), shape[axis],
          element_count(std::span(shape).subspan(axis + 1))};
}

ReduceGeometry reduce_geometry(const Shape& shape, const Axes& axes) {
  Axes kept;
  std::ranges::set_difference(all_axes(shape.size()), axes, std::back_inserter(kept));
  return {transpose_indexer(shape, kept), transpose_indexer(shape, axes)};
}

ReduceGeometry statistics_geometry(const Shape& x, const Shape& statistics) {
  Axes axes = all_axes(x.size());
  std::erase_if(axes, [&](int64_t axis) { return statistics[axis] != 1; });
  return reduce_geometry(x, axes);
}

WindowGeometry window_geometry(const Window& window, Format format, const Shape& x, const Shape& y,
                               const Shape& taps) {
  const size_t channel = channel_axis(format, x.size());
  WindowGeometry geometry{.batch = x[0],
                          .in_channels = x[channel],
                          .out_channels = y[channel],
                          .channels_last = format == Format::NHWC};
  WindowAxis* axes[] = {&geometry.depth, &geometry.height, &geometry.width};
  for (size_t spatial = 0; spatial < taps.size(); ++spatial) {
    const size_t position = first_spatial_axis(format) + spatial;
    WindowAxis& axis = *axes[3 - taps.size() + spatial];
    axis = {x[position],
            y[position],
            taps[spatial],
            window.stride(spatial),
            window.dilation(spatial),
            window.pad_begin(spatial),
            window.pad_end(spatial)};
    if (window.pad_mode == PadMode::Explicit) continue;
    const int64_t total = std::max<int64_t>(0, axis.source(axis.out - 1, axis.taps - 1) + 1 - axis.in);
    axis.pad_begin = (total + (window.pad_mode == PadMode::SameLower ? 1 : 0)) / 2;
    axis.pad_end = total - axis.pad_begin;
  }
  return geometry;
}

WindowGeometry convolution_geometry(const Param& param, const Shape& x, const Shape& w, const Shape& y) {
  const auto& convolution = param.as<schema::ConvolutionParam>();
  const auto taps = std::span(w).subspan(first_spatial_axis(convolution.format), w.size() - 2);
  WindowGeometry geometry =
      window_geometry(Window(convolution), convolution.format, x, y, {taps.begin(), taps.end()});
  geometry.groups = convolution.groups;
  return geometry;
}

// The variants, such as Convolution3D and Local, name their gradients as Convolution does.
Direction direction_of(const Problem& problem) {
  if (problem.op.ends_with("BackwardData")) return Direction::BackwardData;
  return problem.op.ends_with("BackwardFilter") ? Direction::BackwardFilter : Direction::Forward;
}

ConvolutionShapes convolution_shapes(const Problem& problem) {
  const Shape& first = problem.inputs[0].shape;
  const Shape& second = problem.inputs[1].shape;
  const Shape& result = problem.outputs[0].shape;
  if (direction_of(problem) == Direction::BackwardData) return {result, first, second};
  if (direction_of(problem) == Direction::BackwardFilter) return {first, result, second};
  return {first, second, result};
}

WindowGeometry convolution_geometry(const Problem& problem) {
  const auto& [x, w, y] = convolution_shapes(problem);
  return convolution_geometry(problem.param, x, w, y);
}

WindowGeometry pooling_geometry(const Problem& problem) {
  const auto& param = problem.param.as<schema::PoolingParam>();
  return window_geometry(Window(param), param.format, problem.inputs[0].shape, problem.outputs[0].shape,
                         param.window);
}

bool every_window_meets_image(const WindowGeometry& g) {
  for (const WindowAxis& axis : {g.depth, g.height, g.width}) {
    for (int64_t pixel = 0; pixel < axis.out; ++pixel) {
      if (taps_inside(axis, pixel).size() == 0) return false;
    }
  }
  return true;
}

bool fits_in_ints(const WindowGeometry& g) {
  double padded = static_cast<double>(g.batch) * static_cast<double>(g.in_channels);
  for (const WindowAxis& axis : {g.depth, g.height, g.width})
    padded *=
        static_cast<double>(std::max(axis.in, axis.source(axis.out - 1, axis.taps - 1) + 1) + axis.pad_begin);
  return padded <= INT32_MAX && g.batch * g.out_pixels() * g.out_channels <= INT32_MAX;
}

MatMulGeometry matmul_geometry(const Problem& problem) {
  const auto& param = problem.param.as<schema::MatMulParam>();
  const Shape& a = problem.inputs[0].shape;
  const Shape& b = problem.inputs[1].shape;
  const Shape& y = problem.outputs[0].shape;
  const auto batch_of = [](const Shape& shape) { return Shape(shape.begin(), shape.end() - 2); };
  const auto strides_of = [](const Shape& shape, bool transposed) {
    return transposed ? MatrixStrides{1, shape.back()} : MatrixStrides{shape.back(), 1};
  };
  return {.batch = element_count(batch_of(y)),
          .m = y.end()[-2],
          .n = y.back(),
          .k = a.end()[param.transpose_a ? -2 : -1],
          .a_matrix = broadcast_indexer(batch_of(a), batch_of(y)),
          .b_matrix = broadcast_indexer(batch_of(b), batch_of(y)),
          .a = strides_of(a, param.transpose_a),
          .b = strides_of(b, param.transpose_b)};
}

MatMulGeometry with_batch_as_rows(MatMulGeometry g) {
  if (!g.b_matrix.is_scalar() || !g.a_matrix.is_contiguous() || g.a.column != 1 || g.a.row != g.k) return g;
  g.m *= g.batch;
  g.batch = 1;
  g.a_matrix = g.b_matrix = make_indexer({}, {});
  return g;
}

std::vector<schema::Instruction> elemwise_program(const Problem& problem) {
  if (problem.param.is<schema::FusedElemwiseParam>())
    return problem.param.as<schema::FusedElemwiseParam>().program;
  const auto last = static_cast<uint16_t>(problem.inputs.size() - 1);
  return {{problem.param.as<schema::ElemwiseParam>().mode, 0, std::min<uint16_t>(1, last), last}};
}

std::vector<DType> program_dtypes(const Problem& problem) {
  std::vector<DType> dtypes;
  for (const TensorDesc& input : problem.inputs) dtypes.push_back(input.dtype);
  for (const schema::Instruction& step : elemwise_program(problem)) {
    const DType operand = dtypes[step.mode() == ElemwiseMode::Where ? step.b() : step.a()];
    dtypes.push_back(signature(step.mode()).gives_bool ? DType::Bool : operand);
  }
  return dtypes;
}

}  // namespace graven::dnn
