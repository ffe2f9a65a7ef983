#include "schema/convolution.h"

#include "dnn/geometry.h"
#include "dnn/portable/launch_list.h"

namespace graven::dnn::portable {
namespace {

using Layout = Filters (*)(const Param& param, const ConvolutionShapes& shapes);

Filters ordinary(const Param& param, const ConvolutionShapes& shapes) {
  const WindowGeometry g = convolution_geometry(param, shapes.x, shapes.w, shapes.y);
  const ImageStrides ws = g.filter_strides();
  return {g,
          param.as<schema::ConvolutionParam>().mode == schema::ConvolutionMode::Convolution,
          g.height.out,
          g.width.out,
          {0, 0, g.group_outputs() * ws.sample, ws.sample, ws.channel, ws.pixel}};
}

Filters per_sample(const Param& param, const ConvolutionShapes& shapes) {
  const auto& [x, w, y] = shapes;
  Filters filters = ordinary(param, {x, {w.begin() + 1, w.end()}, y});
  filters.strides.sample = contiguous_strides(w)[0];
  return filters;
}

Filters local(const Param& param, const ConvolutionShapes& shapes) {
  auto [x, w, y] = shapes;
  if (w.size() == 6) w.insert(w.begin(), 1);
  Filters filters = ordinary(param, {x, {y[1], w[3], w[4], w[5]}, y});
  filters.g.groups = w[0];
  filters.block_height /= w[1];
  filters.block_width /= w[2];
  const Shape strides = contiguous_strides(w);
  filters.strides = {0, strides[2], strides[0], 1, strides[3], strides[5]};
  return filters;
}

template <Layout kLayout, bool kMasked = false>
LaunchList forward(const Problem& problem) {
  const TensorDesc& y = problem.outputs[0];
  Convolution functor{.filters = kLayout(problem.param, convolution_shapes(problem)),
                      .is_masked = kMasked,
                      .addends = kMasked ? 0 : static_cast<int>(problem.inputs.size() - 2),
                      .activation = Activation::of(problem.param.as<schema::ConvolutionParam>().activation)};
  if (functor.addends > 0) functor.bias = broadcast_indexer(problem.inputs[2].shape, y.shape);
  return {{{functor, y.count(), 4 * functor.filters.g.taps() * functor.filters.g.group_inputs()}}};
}

template <Layout kLayout>
LaunchList backward_data(const Problem& problem) {
  const TensorDesc& dx = problem.outputs[0];
  const Filters filters = kLayout(problem.param, convolution_shapes(problem));
  return {{{ConvolutionBackwardData{filters}, dx.count(), 4 * filters.g.taps() * filters.g.group_outputs()}}};
}

template <Layout kLayout>
LaunchList backward_filter(const Problem& problem) {
  const TensorDesc& dw = problem.outputs[0];
  const Filters filters = kLayout(problem.param, convolution_shapes(problem));
  return {{{ConvolutionBackwardFilter{filters}, dw.count(),
            40 * filters.g.batch * filters.block_height * filters.block_width}}};
}

}  // namespace

Rows convolution_rows() {
  return {
      {"BatchConvBias", forward<per_sample>, true},
      {"Convolution3D", forward<ordinary>, true},
      {"Convolution3DBackwardData", backward_data<ordinary>, true},
      {"Convolution3DBackwardFilter", backward_filter<ordinary>, true},
      {"ConvolutionBackwardData", backward_data<ordinary>, true},
      {"ConvolutionBackwardFilter", backward_filter<ordinary>, true},
      {"GroupLocal", forward<local>, true},
      {"GroupLocalBackwardData", backward_data<local>, true},
      {"GroupLocalBackwardFilter", backward_filter<local>, true},
      {"Local", forward<local>, true},
      {"LocalBackwardData", backward_data<local>, true},
      {"LocalBackwardFilter", backward_filter<local>, true},
      {"LocalShare", forward<local>, true},
      {"LocalShareBackwardData", backward_data<local>, true},
      {"LocalShareBackwardFilter", backward_filter<local>, true},
      {"MaskConvolution", forward<ordinary, true>, true},
  };
}

}  // namespace graven::dnn::portable
