#include <algorithm>

#include "base/window.h"
#include "graph/rewriter.h"
#include "opr/convolution.h"
#include "opr/movement.h"
#include "opr/pooling.h"
#include "passes/constant_sizes.h"
#include "passes/formula.h"
#include "passes/passes.h"

namespace graven::passes {
namespace {

// Adds the amounts of the Pad to the window's own, if it pads spatial axes alone.
template <class P>
bool absorb(P& param, const Node& pad) {
  const std::optional<Shape> amounts = to_shape(pad.dims);
  if (!amounts || param.pad_mode != PadMode::Explicit) return false;
  const size_t rank = pad.output().rank();
  for (size_t axis : {size_t{0}, channel_axis(param.format, rank)}) {
    if ((*amounts)[axis] != 0 || (*amounts)[rank + axis] != 0) return false;
  }
  param.pads_begin.resize(rank - 2);
  param.pads_end.resize(rank - 2);
  for (size_t axis = 0; axis < rank - 2; ++axis) {
    param.pads_begin[axis] += (*amounts)[first_spatial_axis(param.format) + axis];
    param.pads_end[axis] += (*amounts)[rank + first_spatial_axis(param.format) + axis];
  }
  return true;
}

// The zeros are pixels of the image, so they take part in a maximum and count in an average.
bool absorb_into_average(opr::Pooling::Param& param, const Node& pad) {
  const auto is_zero = [](int64_t amount) { return amount == 0; };
  const bool has_padding =
      !std::ranges::all_of(param.pads_begin, is_zero) || !std::ranges::all_of(param.pads_end, is_zero);
  if (param.mode == schema::PoolingMode::Max || param.ceil_mode) return false;
  if (param.mode == schema::PoolingMode::AverageExcludePadding && has_padding) return false;
  param.mode = schema::PoolingMode::Average;
  return absorb(param, pad);
}

}  // namespace

GraphPtr fold_pad(const Graph& graph) {
  ConstantSizes sizes;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node, Vars inputs) -> Replacement {
    if (inputs.empty() || !inputs[0].node->is<opr::Pad>()) return {};
    const Node& pad = *inputs[0].node;
    if (pad.as<opr::Pad>()->mode != schema::BorderMode::Constant || scalar_of(pad.inputs[1]) != 0) return {};
    inputs[0] = pad.inputs[0];
    const auto rebuilt = [&](Param param) {
      return rewriter.graph().add({node.type, std::move(param), inputs, {}, {}, node.origin}).output();
    };
    if (node.is<opr::Convolution>() || node.is<opr::ConvBias>()) {
      auto param = node.param.as<schema::ConvolutionParam>();
      // A kernel may skip its own padding, whereas an infinite weight times a stored zero is NaN.
      if (absorb(param, pad) && std::isfinite(sizes.of(inputs[1]))) return rebuilt(param);
    } else if (node.is<opr::Pooling>()) {
      auto param = *node.as<opr::Pooling>();
      if (absorb_into_average(param, pad)) return rebuilt(param);
    }
    return {};
  });
}

}  // namespace graven::passes
