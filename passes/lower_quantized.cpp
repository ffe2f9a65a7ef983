// A float operator on dequantised operands becomes a quantised one with a float32 result. That takes in the
// additions and activations after it, and last the Quantize.
#include <algorithm>
#include <unordered_map>

#include "base/window.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/pooling.h"
#include "opr/spelled_out.h"
#include "passes/linear_node.h"
#include "passes/passes.h"
#include "passes/quantized_node.h"
#include "passes/quantized_weights.h"

namespace graven::passes {
namespace {

using schema::QuantizedParam;

// How many moves a Quantize is carried across.
constexpr int kMostMoves = 8;

// Whether each element of the result is one of an input, which stays the same one under any quantisation.
bool only_moves(const Node& node) {
  const auto* pooling = node.as<opr::Pooling>();
  return node.type->traits.only_moves || (pooling != nullptr && pooling->mode == schema::PoolingMode::Max);
}

// The node on the integers behind its first `moved` inputs.
Var move_integers(const Node& node, Vars inputs, size_t moved) {
  const std::optional<QuantizedVar> first = integers_behind(inputs[0]);
  for (Var& input : std::span(inputs).first(moved)) {
    const std::optional<QuantizedVar> x = integers_behind(input);
    if (!first || !x || !are_same(x->quantization, first->quantization) ||
        x->integers.dtype() != first->integers.dtype())
      return {};
    input = x->integers;
  }
  const Var result = inputs[0].graph().shallow_copy(node, inputs).output();
  return opr::dequantize(opr::with_levels(result, first->quantization));
}

// A variable of the source graph with this quantisation.
Var quantized(Rewriter& rewriter, Var source, schema::Quantization quantization, DType dtype,
              int moves = 0) {  // NOLINT(misc-no-recursion)
  const Var value = rewriter[source];
  const std::optional<QuantizedVar> x = integers_behind(value);
  if (x && are_same(x->quantization, quantization) && x->integers.dtype() == dtype) return x->integers;
  if (std::optional<QuantizedNode> maker = QuantizedNode::making(rewriter, source)) {
    maker->quantize(quantization, dtype);
    return maker->build(rewriter);
  }
  if (!only_moves(*source.node) || rewriter.use_count(source) != 1 || moves == kMostMoves)
    return opr::quantize(value, quantization, dtype).integers;
  Vars inputs;
  for (Var input : source.node->inputs)
    inputs.push_back(quantized(rewriter, input, quantization, dtype, moves + 1));
  return rewriter.graph().shallow_copy(*source.node, inputs).output();
}

// The same node on integers, but for its operands after x.
struct Linear {
  const OperatorType* type;
  QuantizedParam param;
  schema::Activation activation;
  ChannelAxes axes;
};

std::optional<Linear> as_linear(const Node& node) {
  const std::optional<ChannelAxes> axes = channel_axes(node);
  if (!axes) return std::nullopt;
  Linear linear{.axes = *axes};
  if (const auto* matmul = node.as<opr::MatMul>()) {
    if (matmul->transpose_a) return std::nullopt;
    linear.type = &kOperatorType<opr::QuantizedMatMul>;
    linear.param.matmul = opr::boxed(*matmul);
    linear.activation = std::exchange(linear.param.matmul->activation, {});
  } else {
    linear.type = &kOperatorType<opr::QuantizedConvBias>;
    linear.param.convolution = opr::boxed(node.param.as<schema::ConvolutionParam>());
    linear.activation = std::exchange(linear.param.convolution->activation, {});
  }
  return linear;
}

// For weights that change from run to run, such as the keys of attention.
Vars fed_weights(const Vars& inputs, const Linear& linear, const std::vector<double>& bias) {
  constexpr int64_t kSafeDepth = 1 << 16;  // So many products of bytes cannot overflow.
  const Dims& shape = inputs[1].shape();
  const Dim depth =
      linear.param.matmul ? inputs[0].shape().back() : product(Dims(shape.begin() + 1, shape.end()));
  const std::optional<QuantizedVar> w = integers_behind(inputs[1]);
  if (!w || w->integers.dtype() != DType::Int8 || w->quantization.zero_point() != 0 ||
      !provably_less(depth, kSafeDepth) || std::ranges::any_of(bias, [](double term) { return term != 0; })) {
    return {};
  }
  const auto filled = [&](DType dtype, double value) {
    return opr::filled(inputs[1].graph(), dtype, value, {std::ssize(bias)});
  };
  return {w->integers, filled(DType::Float32, w->quantization.scale()), filled(DType::Int32, 0)};
}

// Whether an error in an input is passed on no larger.
bool keeps_errors_small(const Node& node) {
  using enum ElemwiseMode;
  const auto* param = node.as<opr::Elemwise>();
  if (param == nullptr) return only_moves(node);
  return param->mode == Add || param->mode == Relu || param->mode == Clip;
}

// How far a variable of the source graph may be off: by a small share of a step if it is only quantised, and
// not at all if it stays float.
double allowed_error(const Rewriter& rewriter, Var source) {
  constexpr double kShareOfStep = 1.0 / 32;
  for (int moves = 0; moves <= kMostMoves; ++moves) {
    if (rewriter.use_count(source) != 1 || rewriter.readers(source).empty()) break;
    const Node& reader = *rewriter.readers(source)[0];
    if (reader.is<opr::Quantize>()) {
      const std::optional<schema::Quantization> quantization = constant_quantization(reader.inputs);
      return quantization ? quantization->scale() * kShareOfStep : 0;
    }
    if (!keeps_errors_small(reader)) break;
    source = reader.output();
  }
  return 0;
}

// What a node adds to its products.
struct Addends {
  std::vector<double> bias;  // For each channel, or zeros.
  Vars others;
};

Addends addends_of(const Vars& inputs, const TensorType& y, size_t channel_axis) {
  Addends addends{std::vector<double>(y.shape[channel_axis].value()), Vars(inputs.begin() + 2, inputs.end())};
  if (inputs.size() > 2 && inputs[2].constant() && is_per_channel(inputs[2], y, channel_axis)) {
    const std::vector<double> given = inputs[2].constant().to_vector<double>();
    for (size_t c = 0; c < addends.bias.size(); ++c) addends.bias[c] = given[c % given.size()];
    addends.others.erase(addends.others.begin());
  }
  return addends;
}

// Puts convolutions and MatMuls on integers.
class LinearLowering {
 public:
  explicit LinearLowering(bool rounds_every_bias) : rounds_every_bias_(rounds_every_bias) {}

  Var lower(Rewriter& rewriter, const Node& node, const Vars& inputs) {
    std::optional<Linear> linear = as_linear(node);
    const std::optional<QuantizedVar> x = integers_behind(inputs[0]);
    const TensorType& y = node.output().type();
    if (!linear || !x || !y.shape[linear->axes.result].is_constant()) return {};
    linear->param.x = x->quantization;
    const Var weight = node.inputs[1];
    const std::optional<QuantizedWeights> stored = quantized_weights(evaluator_, weight, linear->axes.weight);
    const int64_t channels = y.shape[linear->axes.result].value();
    if (!stored && channels > opr::kMostFilled) return {};  // No stored weights vouch for that many.
    const double bias_error = rounds_every_bias_ ? INFINITY : allowed_error(rewriter, node.output());

    const auto sum_with = [&](const std::vector<double>& bias) -> std::optional<QuantizedNode> {
      Vars operands;
      if (!weight.node->foldable) {
        operands = fed_weights(inputs, *linear, bias);
      } else if (const auto w =
                     stored ? with_bias(*stored, bias, x->quantization.scale(), bias_error) : std::nullopt) {
        for (const Tensor& value : {stored_once(weight, w->values), w->scales, w->bias})
          operands.push_back(opr::constant(rewriter.graph(), value));
      }
      if (operands.empty()) return std::nullopt;
      operands.insert(operands.begin(), x->integers);
      return QuantizedNode(*linear->type, linear->param, std::move(operands));
    };

    const auto [bias, others] = addends_of(inputs, y, linear->axes.result);
    const bool takes_others = others.empty() || (others.size() == 1 && others[0].type() == y);
    if (std::optional<QuantizedNode> whole = takes_others ? sum_with(bias) : std::nullopt) {
      if (!others.empty()) whole->add(others[0]);
      whole->activate(linear->activation);
      return whole->build(rewriter);
    }
    // The products alone can still be of integers.
    std::optional<QuantizedNode> bare =
        inputs.size() > 2 ? sum_with(std::vector<double>(channels)) : std::nullopt;
    return bare ? opr::with_epilogue(bare->build(rewriter), inputs, linear->activation) : Var();
  }

 private:
  // Otherwise a shared weight would be stored for each reader.
  Tensor stored_once(Var weight, const Tensor& integers) {
    Tensor& last = last_integers_[weight.id()];
    if (last != integers) last = integers;
    return last;
  }

  bool rounds_every_bias_;
  runtime::Evaluator evaluator_;
  std::unordered_map<size_t, Tensor> last_integers_;  // By the id of the weight.
};

Var lower_average(Rewriter& rewriter, const schema::PoolingParam& pooling, Var input) {
  const std::optional<QuantizedVar> x = integers_behind(input);
  if (!x || element_count(pooling.window) > INT32_MAX / 255) return {};
  QuantizedParam param;
  param.x = x->quantization;
  param.pooling = opr::boxed(pooling);
  return QuantizedNode(kOperatorType<opr::QuantizedPooling>, std::move(param), {x->integers}).build(rewriter);
}

Var absorb_addition(Rewriter& rewriter, const Node& node, const Vars& inputs) {
  if (inputs[0].type() != inputs[1].type()) return {};
  const size_t later = inputs[1].id() > inputs[0].id() ? 1 : 0;
  for (const bool may_be_new : {false, true}) {
    for (const size_t side : {later, 1 - later}) {
      std::optional<QuantizedNode> maker = QuantizedNode::making(rewriter, node.inputs[side]);
      if (maker && (may_be_new || !maker->is_new()) && maker->add(inputs[1 - side]))
        return maker->build(rewriter);
    }
  }
  return {};
}

// Dynamic quantisation scales its integer products so.
Var absorb_factor(Rewriter& rewriter, const Node& node, const Vars& inputs, size_t side) {
  const Var sum = inputs[side];
  const Var factor = inputs[1 - side];
  if (!sum.node->is<opr::QuantizedMatMul>() || !is_per_channel(factor, sum.type(), sum.rank() - 1)) return {};
  std::optional<QuantizedNode> maker = QuantizedNode::making(rewriter, node.inputs[side]);
  return maker && maker->scale(opr::reshape(factor, {product(factor.shape())})) ? maker->build(rewriter)
                                                                                : Var();
}

Var absorb_cast(Rewriter& rewriter, const Node& cast, Var sum) {
  if (!sum.node->is<opr::QuantizedMatMul>() || sum.dtype() != DType::Int32 ||
      rewriter.use_count(cast.inputs[0]) != 1)
    return {};
  QuantizedParam param = sum.node->param.as<QuantizedParam>();
  param.x = {1, param.x.zero_point()};
  Vars inputs = sum.node->inputs;
  inputs[2] = opr::broadcast_to(opr::scalar_like(inputs[2], 1), inputs[2].shape());
  return QuantizedNode(*sum.node->type, std::move(param), std::move(inputs), sum.node->origin)
      .build(rewriter);
}

Var absorb_elemwise(Rewriter& rewriter, const Node& node, ElemwiseMode mode, const Vars& inputs) {
  if (mode == ElemwiseMode::Add) return absorb_addition(rewriter, node, inputs);
  if (mode == ElemwiseMode::Multiply) {
    const Var scaled = absorb_factor(rewriter, node, inputs, 0);
    return scaled ? scaled : absorb_factor(rewriter, node, inputs, 1);
  }
  const std::optional<schema::Activation> activation = as_activation(mode, inputs);
  std::optional<QuantizedNode> maker =
      activation ? QuantizedNode::making(rewriter, node.inputs[0]) : std::nullopt;
  return maker && maker->activate(*activation) ? maker->build(rewriter) : Var();
}

GraphPtr lower(const Graph& graph, bool rounds_every_bias) {
  LinearLowering linear(rounds_every_bias);
  const GraphPtr lowered =
      rewrite(graph, [&](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
        if (inputs.empty() || node.foldable) return {};
        if (node.is<opr::Quantize>()) {
          const std::optional<schema::Quantization> quantization = constant_quantization(inputs);
          return quantization ? quantized(rewriter, node.inputs[0], *quantization, inputs[2].dtype()) : Var();
        }
        if (node.output().dtype() != DType::Float32) return {};
        if (only_moves(node)) return move_integers(node, inputs, inputs.size());
        // A table of embeddings stays small.
        if (node.is<opr::Gather>()) return move_integers(node, inputs, 1);
        if (node.is<opr::Cast>()) return absorb_cast(rewriter, node, inputs[0]);
        if (const auto* param = node.as<opr::Pooling>()) return lower_average(rewriter, *param, inputs[0]);
        if (const auto* param = node.as<opr::Elemwise>())
          return absorb_elemwise(rewriter, node, param->mode, inputs);
        return linear.lower(rewriter, node, inputs);
      });
  return fold_all_constants(*lowered);
}

}  // namespace

GraphPtr lower_quantized(const Graph& graph) {
  return lower(graph, false);
}

GraphPtr lower_calibrated(const Graph& graph) {
  return lower(graph, true);
}

}  // namespace graven::passes
