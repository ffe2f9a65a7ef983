#include "schema/selection.h"

#include <algorithm>

#include "dnn/geometry.h"
#include "dnn/portable/launch_list.h"

namespace graven::dnn::portable {
namespace {

LaunchList top_k(const Problem& problem) {
  const auto& param = problem.param.as<schema::TopKParam>();
  const AxisSplit x = split_at(problem.inputs[0].shape, param.axis);
  return {
      {{TopK{x, split_at(problem.outputs[0].shape, param.axis), param.largest}, x.lines(), 10 * x.extent}}};
}

LaunchList cumulative(const Problem& problem) {
  const auto& param = problem.param.as<schema::CumulativeParam>();
  const AxisSplit x = split_at(problem.inputs[0].shape, param.axis);
  return {{{Cumulative{x, param.product, param.exclusive, param.reverse}, x.lines(), 5 * x.extent}}};
}

// Each chunk adds up the counts of all, so the square root balances the two kinds of work.
LaunchList non_zero(const Problem& problem) {
  const TensorDesc& x = problem.inputs[0];
  const int64_t chunks = 1 + static_cast<int64_t>(std::sqrt(x.count()));
  NonZero counting{true, x.count(), chunks, ceil_div(x.count(), chunks), static_cast<int>(x.rank())};
  std::ranges::copy(x.shape, counting.extents);
  NonZero writing = counting;
  writing.counts = false;
  return {{{counting, chunks, 3 * chunks}, {writing, chunks, 30 * chunks}},
          chunks * int64_t{sizeof(int64_t)}};
}

LaunchList non_max_suppression(const Problem& problem) {
  const Shape& scores = problem.inputs[1].shape;
  const NonMaxSuppression functor{scores[1], scores[2], problem.dims[0],
                                  problem.param.as<schema::NonMaxSuppressionParam>().centered};
  return {{{functor, scores[0] * scores[1], 50 * scores[2]}},
          problem.inputs[1].count() * int64_t{sizeof(int64_t)}};
}

}  // namespace

Rows selection_rows() {
  return {{"TopK", top_k},
          {"Cumulative", cumulative},
          {"NonZero", non_zero},
          {"NonMaxSuppression", non_max_suppression}};
}

}  // namespace graven::dnn::portable
