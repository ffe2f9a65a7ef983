// Under a stride s, each pixel of a transposed convolution reads every s-th tap. So the s pixels between two
// inputs are the channels of one ordinary convolution, whose window is s times shorter.
#include <algorithm>

#include "base/window.h"
#include "graph/rewriter.h"
#include "opr/convolution.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "passes/constant_sizes.h"
#include "passes/passes.h"

namespace graven::passes {
namespace {

struct Axis {
  int64_t stride, taps;  // Those of the short window.
  int64_t cut_before, cut_after;

  // The short window's own padding spares the pixels that would be cut off whole.
  int64_t padding(int64_t cut) const { return std::max<int64_t>(taps - 1 - cut / stride, 0); }
  int64_t first_kept() const { return cut_before - (taps - 1 - padding(cut_before)) * stride; }
};

// Empty unless all pixels have equally many taps. Zeros in place of the missing ones would spread a NaN.
std::vector<Axis> axes_of(const Node& node) {
  const auto& param = *node.as<opr::ConvolutionBackwardData>();
  const std::optional<Shape> w = to_shape(node.inputs[0].shape());
  if (!w || element_count(*w) == 0 || param.format != Format::NHWC || param.groups != 1 ||
      param.pad_mode != PadMode::Explicit || param.mode != schema::ConvolutionMode::CrossCorrelation)
    return {};
  const Window window(param);
  std::vector<Axis> axes;
  for (size_t index = 0; index < w->size() - 2; ++index) {
    const int64_t taps = (*w)[1 + index];
    const int64_t stride = window.stride(index);
    const Axis axis{stride, taps / stride, window.pad_begin(index), window.pad_end(index)};
    const Dim reached =
        (node.inputs[1].shape()[1 + index] - 1) * stride + taps - axis.cut_before - axis.cut_after;
    if (taps % stride != 0 || window.dilation(index) != 1 || node.output().shape()[1 + index] != reached)
      return {};
    axes.push_back(axis);
  }
  return axes;
}

// From (inputs, taps..., outputs) to (phases... * outputs, short taps..., inputs), with those in reverse.
Var filters_of_phases(Var w, const std::vector<Axis>& axes) {
  const auto rank = std::ssize(axes);
  Dims split{w.shape()[0]};
  Dims result{w.shape().back()};
  Axes order(2 * rank + 2);
  for (int64_t index = 0; index < rank; ++index) {
    split.insert(split.end(), {axes[index].taps, axes[index].stride});
    result[0] = result[0] * axes[index].stride;
    result.emplace_back(axes[index].taps);
    order[index] = 2 + 2 * index;
    order[rank + 1 + index] = 1 + 2 * index;
  }
  split.push_back(w.shape().back());
  result.push_back(w.shape()[0]);
  order[rank] = 2 * rank + 1;
  w = opr::reshape(opr::transpose(opr::reshape(w, split), order), result);
  for (int64_t index = 0; index < rank; ++index)
    w = opr::slice_axis(w, 1 + index, axes[index].taps - 1, axes[index].taps, -1);
  return w;
}

// Spreads the phases among the channels over the image, and cuts that down to `shape`.
Var depth_to_space(Var phases, const std::vector<Axis>& axes, const Dims& shape) {
  const auto rank = std::ssize(axes);
  Dims split(phases.shape().begin(), phases.shape().end() - 1);
  Dims whole = shape;
  Axes order{0};
  for (int64_t index = 0; index < rank; ++index) {
    split.emplace_back(axes[index].stride);
    whole[1 + index] = split[1 + index] * axes[index].stride;
    order.insert(order.end(), {1 + index, 1 + rank + index});
  }
  split.push_back(shape.back());
  order.push_back(2 * rank + 1);
  Var y = opr::reshape(opr::transpose(opr::reshape(phases, split), order), whole);
  for (int64_t index = 0; index < rank; ++index)
    y = opr::slice_axis(y, 1 + index, axes[index].first_kept(), shape[1 + index]);
  return y;
}

}  // namespace

GraphPtr subpixel_convolution(const Graph& graph) {
  ConstantSizes sizes;
  return rewrite(graph, [&](Rewriter&, const Node& node, const Vars& inputs) -> Replacement {
    if (!node.is<opr::ConvolutionBackwardData>()) return {};
    const std::vector<Axis> axes = axes_of(node);
    // An infinite weight would make a NaN of the padding.
    if (axes.empty() || !std::isfinite(sizes.of(inputs[0]))) return {};
    opr::Convolution::Param param{.format = Format::NHWC};
    for (const Axis& axis : axes) {
      param.pads_begin.push_back(axis.padding(axis.cut_before));
      param.pads_end.push_back(axis.padding(axis.cut_after));
    }
    return depth_to_space(opr::convolution(inputs[1], filters_of_phases(inputs[0], axes), param), axes,
                          node.output().shape());
  });
}

}  // namespace graven::passes
