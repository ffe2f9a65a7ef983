#include <algorithm>

#include "dnn/geometry.h"
#include "dnn/portable/launch_list.h"
#include "schema/tensor.h"

namespace graven::dnn::portable {
namespace {

// The tuples index `depth` axes of x, from `first` on.
Runs runs_of(const Shape& x, int64_t first, int64_t depth, int64_t tuples, bool shared) {
  Runs runs{tuples, shared, element_count(std::span(x).subspan(first + depth)), static_cast<int>(depth)};
  std::copy_n(x.begin() + first, depth, runs.extents);
  return runs;
}

Runs runs_of_tuples(const Problem& problem, int64_t batch_axes) {
  const std::span<const int64_t> indices = problem.inputs[1].shape;
  const int64_t tuples = element_count(indices.first(indices.size() - 1).subspan(batch_axes));
  return runs_of(problem.inputs[0].shape, batch_axes, indices.back(), tuples, false);
}

Elements elements_of(const Problem& problem, int64_t axis) {
  const Shape& x = problem.inputs[0].shape;
  axis = normalize_axis(axis, x.size());
  Shape strides = contiguous_strides(x);
  const int64_t stride = std::exchange(strides[axis], 0);
  return {make_indexer(problem.inputs[1].shape, strides), x[axis], stride};
}

Launch copy_of_input(const Problem& problem) {
  const int64_t count = problem.outputs[0].count();
  return {StridedCopy{make_indexer({count}, {1})}, count, 2};
}

LaunchList gather(const Problem& problem) {
  const Shape& x = problem.inputs[0].shape;
  const int64_t axis = normalize_axis(problem.param.as<schema::AxisParam>().axis, x.size());
  return {{{Gather{runs_of(x, axis, 1, problem.inputs[1].count(), true)}, problem.outputs[0].count(), 30}}};
}

LaunchList gather_nd(const Problem& problem) {
  const Runs runs = runs_of_tuples(problem, problem.param.as<schema::GatherNDParam>().batch_axes);
  return {{{Gather{runs}, problem.outputs[0].count(), 30}}};
}

LaunchList gather_elements(const Problem& problem) {
  const Elements elements = elements_of(problem, problem.param.as<schema::AxisParam>().axis);
  return {{{GatherElements{elements}, problem.outputs[0].count(), 30}}};
}

LaunchList scatter_nd(const Problem& problem) {
  const Scatter scatter{runs_of_tuples(problem, 0), problem.param.as<schema::ScatterParam>().mode};
  return {{copy_of_input(problem), {scatter, scatter.runs.run, 30 * scatter.runs.tuples}}};
}

LaunchList scatter_elements(const Problem& problem) {
  const auto& param = problem.param.as<schema::ScatterParam>();
  const AxisSplit indices = split_at(problem.inputs[1].shape, param.axis);
  const ScatterElements scatter{elements_of(problem, param.axis), indices, param.mode};
  return {{copy_of_input(problem), {scatter, indices.lines(), 30 * indices.extent}}};
}

LaunchList bit_cast(const Problem& problem) {
  return {{copy_of_input(problem)}};
}

}  // namespace

Rows indexing_rows() {
  return {{"BitCast", bit_cast},     {"Gather", gather},
          {"GatherND", gather_nd},   {"GatherElements", gather_elements},
          {"ScatterND", scatter_nd}, {"ScatterElements", scatter_elements}};
}

}  // namespace graven::dnn::portable
