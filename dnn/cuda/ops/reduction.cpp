#include <algorithm>

#include "dnn/cuda/device.h"
#include "dnn/cuda/loops/reduce.h"
#include "dnn/cuda/ops/family.h"
#include "dnn/cuda/ops/pooling.h"
#include "dnn/cuda/stream.h"
#include "dnn/geometry.h"

namespace graven::dnn::cuda {
namespace {

using schema::PoolingMode;
using schema::ReduceMode;

template <bool kInParts>
KernelPtr reduce_axes(const Problem& problem, ReduceMode mode, const Axes& axes) {
  if (has_rare_integers(problem)) return nullptr;
  const ReduceGeometry g = reduce_geometry(problem.inputs[0].shape, axes);
  const int64_t parts =
      kInParts ? parts_for(g.kept.count(), g.reduced.count(), device_of(problem).hardware()) : 1;
  if (kInParts && parts == 1) return nullptr;
  return make_kernel(
      [=, dtype = problem.inputs[0].dtype](const Call& call) {
        run(queue_of(call), Reduction{dtype, mode, g.kept, g.reduced, parts, call.inputs[0], call.outputs[0],
                                      call.workspace});
      },
      kInParts ? parts * g.kept.count() * int64_t{sizeof(double)} : 0);
}

template <bool kInParts>
KernelPtr reduce(const Problem& problem) {
  const auto& param = problem.param.as<schema::ReduceParam>();
  return reduce_axes<kInParts>(problem, param.mode, param.axes);
}

WindowGeometry adaptive_geometry(const Problem& problem) {
  const Shape& x = problem.inputs[0].shape;
  return window_geometry(Window(schema::PoolingParam{}),
                         problem.param.as<schema::AdaptivePoolingParam>().format, x, problem.outputs[0].shape,
                         Shape(x.size() - 2, 1));
}

template <bool kInParts>
KernelPtr global_pooling(const Problem& problem) {
  const auto& param = problem.param.as<schema::AdaptivePoolingParam>();
  const TensorDesc& x = problem.inputs[0];
  if (adaptive_geometry(problem).out_pixels() != 1 || !is_float(x.dtype) || x.count() == 0) return nullptr;
  Axes axes = all_axes(x.rank());
  std::erase_if(axes, [&](size_t axis) { return axis == 0 || axis == channel_axis(param.format, x.rank()); });
  return reduce_axes<kInParts>(problem, param.mode == PoolingMode::Max ? ReduceMode::Max : ReduceMode::Mean,
                               axes);
}

template <class P>
KernelPtr pooling(const Problem& problem) {
  constexpr bool kIsAdaptive = std::is_same_v<P, schema::AdaptivePoolingParam>;
  const WindowGeometry g = kIsAdaptive ? adaptive_geometry(problem) : pooling_geometry(problem);
  const PoolingMode mode = problem.param.as<P>().mode;
  const bool has_pixels = kIsAdaptive ? g.in_pixels() > 0 : every_window_meets_image(g);
  return make_kernel([=, dtype = problem.inputs[0].dtype](const Call& call) {
    require(has_pixels || mode == PoolingMode::Average, "a window lies wholly in the padding");
    run(queue_of(call), Pooling{dtype, mode, g, kIsAdaptive, call.inputs[0], call.outputs[0]});
  });
}

KernelPtr pooling_gradient(const Problem& problem) {
  const auto& param = problem.param.as<schema::PoolingParam>();
  const TensorDesc& x = problem.inputs[0];
  const TensorDesc& y = problem.inputs[1];
  const WindowGeometry g = window_geometry(Window(param), param.format, x.shape, y.shape, param.window);
  const bool is_maximum = param.mode == PoolingMode::Max;
  if (!is_float(x.dtype) || (is_maximum && g.taps() > PoolingBackward::kMaxTaps)) return nullptr;
  return make_kernel(
      [g, dtype = x.dtype, mode = param.mode](const Call& call) {
        run(queue_of(call),
            PoolingBackward{dtype, mode, g, call.inputs[0], call.inputs[2], call.outputs[0], call.workspace});
      },
      is_maximum ? y.count() : 0);
}

}  // namespace

Algorithms reduction_algorithms() {
  return {{"Reduce", "lines_in_parts", reduce<true>},
          {"Reduce", "lines", reduce<false>},
          {"AdaptivePooling", "lines_in_parts", global_pooling<true>},
          {"AdaptivePooling", "lines", global_pooling<false>},
          {"AdaptivePooling", "windows", pooling<schema::AdaptivePoolingParam>},
          {"Pooling", "windows", pooling<schema::PoolingParam>},
          {"PoolingBackward", "windows", pooling_gradient}};
}

}  // namespace graven::dnn::cuda
