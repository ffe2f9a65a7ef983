#include "schema/correlation.h"

#include "dnn/portable/launch_list.h"

namespace graven::dnn::portable {
namespace {

CorrelationGeometry geometry_of(const Problem& problem, const Shape& y) {
  const auto& param = problem.param.as<schema::CorrelationParam>();
  const Shape& a = problem.inputs[1].shape;
  const auto axis = [&](size_t index) {
    return WindowAxis{.in = a[index] + 2 * param.pad_size,
                      .out = y[index],
                      .taps = (param.kernel_size - 1) / 2 * 2 + 1,
                      .stride = param.stride1,
                      .pad_begin = -param.max_displacement};
  };
  return {{.batch = a[0], .in_channels = a[1], .height = axis(2), .width = axis(3)},
          a[2],
          a[3],
          param.pad_size,
          param.max_displacement / param.stride2,
          param.stride2,
          param.is_multiply};
}

LaunchList forward(const Problem& problem) {
  const CorrelationGeometry c = geometry_of(problem, problem.outputs[0].shape);
  return {{{Correlation{c}, problem.outputs[0].count(), 10 * c.g.taps() * c.g.in_channels}}};
}

template <bool kToB>
LaunchList backward(const Problem& problem) {
  const CorrelationGeometry c = geometry_of(problem, problem.inputs[0].shape);
  return {{{CorrelationBackward{c, kToB}, problem.outputs[0].count(), 40 * c.g.taps() * c.shifts()}}};
}

}  // namespace

Rows correlation_rows() {
  return {{"Correlation", forward},
          {"CorrelationBackwardData1", backward<false>},
          {"CorrelationBackwardData2", backward<true>}};
}

}  // namespace graven::dnn::portable
