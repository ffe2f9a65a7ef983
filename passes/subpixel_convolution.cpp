// Under a stride s, each pixel of a transposed convolution reads every s-th tap. So the s pixels between two
// inputs, its phases, are the channels of an ordinary convolution, whose window is s times shorter.
#include <algorithm>

#include "base/window.h"
#include "graph/rewriter.h"
#include "opr/convolution.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/source.h"
#include "passes/constant_sizes.h"
#include "passes/passes.h"

namespace graven::passes {
namespace {

// Neighbouring ones that read equally many taps.
struct Phases {
  int64_t first, count, taps;
};

struct Axis {
  int64_t stride, taps, cut_before, cut_after;

  // Those with a tap more get a convolution of their own, since zeros for the others would spread a NaN.
  std::vector<Phases> phases() const {
    const int64_t longer = taps % stride;
    const Phases rest{longer, stride - longer, taps / stride};
    return longer == 0 ? std::vector{rest} : std::vector{Phases{0, longer, rest.taps + 1}, rest};
  }

  // Less padding spares the strides that would be cut off whole.
  int64_t spared_before() const { return std::min(cut_before / stride, taps / stride - 1); }
  int64_t pad_before(const Phases& some) const { return some.taps - 1 - spared_before(); }
  int64_t pad_after() const { return std::max<int64_t>(taps - 1 - cut_after, 0) / stride; }
  int64_t first_kept() const { return cut_before - spared_before() * stride; }
};

// Empty if the node has to stay.
std::vector<Axis> axes_of(const Node& node) {
  const auto& param = *node.as<opr::ConvolutionBackwardData>();
  const std::optional<Shape> w = to_shape(node.inputs[0].shape());
  if (!w || element_count(*w) == 0 || product(node.output().shape()) == 0 || param.format != Format::NHWC ||
      param.groups != 1 || param.pad_mode != PadMode::Explicit ||
      param.mode != schema::ConvolutionMode::CrossCorrelation)
    return {};
  const Window window(param);
  std::vector<Axis> axes;
  for (size_t index = 0; index < w->size() - 2; ++index) {
    const int64_t taps = (*w)[1 + index];
    const int64_t stride = window.stride(index);
    const Dim uncut = (node.inputs[1].shape()[1 + index] - 1) * stride + taps;
    const Dim cut_after = uncut - window.pad_begin(index) - node.output().shape()[1 + index];
    if (taps < stride || window.dilation(index) != 1 || !cut_after.is_constant()) return {};
    axes.push_back({stride, taps, window.pad_begin(index), cut_after.value()});
  }
  return axes;
}

// Along one axis, the taps of each phase, in reverse.
Var taps_of(Graph& graph, const Phases& phases, int64_t stride) {
  std::vector<int64_t> taps;
  for (int64_t phase = phases.first; phase < phases.first + phases.count; ++phase) {
    for (int64_t tap = phases.taps; tap-- > 0;) taps.push_back(tap * stride + phase);
  }
  return opr::constant(graph, Tensor::of<int64_t>({phases.count, phases.taps}, taps));
}

// From w as (inputs, taps..., outputs), gives (batch, pixels..., phases..., outputs).
Var convolve(Var w, Var x, const std::vector<Axis>& axes, const std::vector<Phases>& phases) {
  const auto rank = std::ssize(axes);
  opr::Convolution::Param param{.format = Format::NHWC};
  Dims channels;
  Dims filter{0};
  Axes order(2 * rank + 2);
  for (int64_t index = 0; index < rank; ++index) {
    w = opr::gather(w, taps_of(w.graph(), phases[index], axes[index].stride), 1 + 2 * index);
    order[index] = 1 + 2 * index;
    order[rank + 1 + index] = 2 + 2 * index;
    channels.emplace_back(phases[index].count);
    filter.emplace_back(phases[index].taps);
    param.pads_begin.push_back(axes[index].pad_before(phases[index]));
    param.pads_end.push_back(axes[index].pad_after());
  }
  order[rank] = 2 * rank + 1;
  channels.push_back(w.shape().back());
  filter[0] = product(channels);
  filter.push_back(w.shape()[0]);
  const Var y = opr::convolution(x, opr::reshape(opr::transpose(w, order), filter), param);
  channels.insert(channels.begin(), y.shape().begin(), y.shape().end() - 1);
  return opr::reshape(y, channels);
}

// The same with all phases of the axes after the chosen ones.
Var convolve_all(Var w, Var x, const std::vector<Axis>& axes, std::vector<Phases> chosen = {}) {
  const size_t index = chosen.size();
  if (index == axes.size()) return convolve(w, x, axes, chosen);
  Vars parts;
  for (const Phases& phases : axes[index].phases()) {
    chosen.resize(index);
    chosen.push_back(phases);
    parts.push_back(convolve_all(w, x, axes, chosen));
  }
  return parts.size() == 1 ? parts[0] : opr::concat(parts, static_cast<int64_t>(1 + axes.size() + index));
}

// Spreads the phases over the image, and cuts that down to `shape`.
Var depth_to_space(Var phases, const std::vector<Axis>& axes, const Dims& shape) {
  const auto rank = std::ssize(axes);
  Dims whole = shape;
  Axes order{0};
  for (int64_t index = 0; index < rank; ++index) {
    whole[1 + index] = phases.shape()[1 + index] * axes[index].stride;
    order.insert(order.end(), {1 + index, 1 + rank + index});
  }
  order.push_back(2 * rank + 1);
  Var y = opr::reshape(opr::transpose(phases, order), whole);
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
    return depth_to_space(convolve_all(inputs[0], inputs[1], axes), axes, node.output().shape());
  });
}

}  // namespace graven::passes
