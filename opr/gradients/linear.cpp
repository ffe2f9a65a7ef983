// Products of two operands.
#include <cmath>

#include "opr/attention.h"
#include "opr/convolution.h"
#include "opr/gradients/rules.h"
#include "opr/local.h"
#include "opr/matmul.h"
#include "opr/normalization.h"

namespace graven::opr {
namespace {

Vars multiplied(const Node& node, const Vars& dy) {
  const auto [a, b] = std::tie(node.inputs[0], node.inputs[1]);
  const MatMul::Param& param = *node.as<MatMul>();
  const auto times = [](Var left, bool flip_left, Var right, bool flip_right) {
    return matmul(left, right, {.transpose_a = flip_left, .transpose_b = flip_right});
  };
  if (node.inputs.size() > 2 || param.activation.kind() != schema::ActivationKind::Identity)
    return through(
        with_epilogue(times(a, param.transpose_a, b, param.transpose_b), node.inputs, param.activation), node,
        dy);

  const Var da = param.transpose_a ? times(b, param.transpose_b, dy[0], true)
                                   : times(dy[0], false, b, !param.transpose_b);
  // With one b for the whole batch, the sum over the batch is part of the product.
  const auto rows = [&, is_shared = b.rank() == 2 && !param.transpose_a](Var x) {
    return is_shared ? reshape(x, {product(std::span(x.shape()).first(x.rank() - 1)), x.shape().back()}) : x;
  };
  const Var db = param.transpose_b ? times(rows(dy[0]), true, rows(a), param.transpose_a)
                                   : times(rows(a), !param.transpose_a, rows(dy[0]), false);
  return {sum_to(da, a.shape()), sum_to(db, b.shape())};
}

// The three operators are the partial derivatives of one trilinear form, so they are closed under
// differentiation.
template <class Forward, class Data, class Filter>
GradientRules trilinear() {
  const auto forward = [](const Node& node, const Vars& u) -> Vars {
    const auto [x, w] = std::tie(node.inputs[0], node.inputs[1]);
    return {with_param_of<Data>(node, {w, u[0], x})[0], with_param_of<Filter>(node, {x, u[0], w})[0]};
  };
  const auto data = [](const Node& node, const Vars& u) -> Vars {
    const auto [w, dy] = std::tie(node.inputs[0], node.inputs[1]);
    return {with_param_of<Filter>(node, {u[0], dy, w})[0], with_param_of<Forward>(node, {u[0], w})[0]};
  };
  const auto filter = [](const Node& node, const Vars& u) -> Vars {
    const auto [x, dy] = std::tie(node.inputs[0], node.inputs[1]);
    return {with_param_of<Data>(node, {u[0], dy, x})[0], with_param_of<Forward>(node, {x, u[0]})[0]};
  };
  return {{Forward::name, forward}, {Data::name, data}, {Filter::name, filter}};
}

Vars conv_biased(const Node& node, const Vars& dy) {
  ConvBias::Param param = *node.as<ConvBias>();
  const schema::Activation activation = std::exchange(param.activation, {});
  return through(with_epilogue(convolution(node.inputs[0], node.inputs[1], param), node.inputs, activation),
                 node, dy);
}

Vars batch_conv_biased(const Node& node, const Vars& dy) {
  return through(spell_out_batch_conv_bias(*node.as<BatchConvBias>(), node.inputs), node, dy);
}

Vars masked(const Node& node, const Vars& dy) {
  return through(spell_out_mask_convolution(*node.as<MaskConvolution>(), node.inputs), node, dy);
}

Vars attended(const Node& node, const Vars& dy) {
  const Attention::Param& param = *node.as<Attention>();
  const auto heads_first = [&](Var x) {
    return param.layout == schema::AttentionLayout::SequenceFirst ? transpose(x, {0, 2, 1, 3}) : x;
  };
  const auto operand = [&](int64_t which) {
    if (param.keys_first && which > 0) return transpose(node.inputs[which], {1, 2, 0, 3});
    return heads_first(node.inputs.size() > 2 ? node.inputs[which]
                                              : squeeze(slice_axis(node.inputs[0], 2, which, 1), {2}));
  };
  const Dims q = operand(0).shape();
  const Dims k = operand(1).shape();
  const Dim shared = floor_div(q[1], k[1]);
  // The heads that share keys are taken as more queries.
  const auto grouped = [&](Var x) { return reshape(x, {q[0], k[1], shared * q[2], x.shape()[3]}); };
  Var scores = reshape(matmul(grouped(operand(0)) * param.scale, operand(1), {.transpose_b = true}),
                       {q[0], q[1], q[2], k[2]});
  if (node.inputs.size() % 2 == 0) scores = scores + node.inputs.back();
  if (param.causal) {
    const Var query = unsqueeze(iota(*node.graph, q[2]), {1});
    scores = where(elemwise(ElemwiseMode::Less, {query, iota(*node.graph, k[2])}), -INFINITY, scores);
  }
  // A query that sees no key passes no gradient.
  const Var is_blind =
      elemwise(ElemwiseMode::Equal, {reduce(schema::ReduceMode::Max, scores, {3}, true), -INFINITY});
  const Var y = matmul(grouped(where(is_blind, 0.0, softmax(where(is_blind, 0.0, scores)))), operand(2));
  return through(heads_first(reshape(y, {q[0], q[1], q[2], y.shape()[3]})), node, dy);
}

}  // namespace

GradientRules linear_gradients() {
  GradientRules rules{{Attention::name, attended},
                      {BatchConvBias::name, batch_conv_biased},
                      {ConvBias::name, conv_biased},
                      {MaskConvolution::name, masked},
                      {MatMul::name, multiplied}};
  for (const GradientRules& family : {
           trilinear<Convolution, ConvolutionBackwardData, ConvolutionBackwardFilter>(),
           trilinear<Convolution3D, Convolution3DBackwardData, Convolution3DBackwardFilter>(),
           trilinear<Local, LocalBackwardData, LocalBackwardFilter>(),
           trilinear<GroupLocal, GroupLocalBackwardData, GroupLocalBackwardFilter>(),
           trilinear<LocalShare, LocalShareBackwardData, LocalShareBackwardFilter>(),
       }) {
    rules.insert(rules.end(), family.begin(), family.end());
  }
  return rules;
}

}  // namespace graven::opr
