// Matches on the source graph, from the product with v backwards.
#include <algorithm>

#include "dnn/math/attention.h"
#include "graph/rewriter.h"
#include "opr/attention.h"
#include "opr/elemwise.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/normalization.h"
#include "passes/constant_sizes.h"
#include "passes/formula.h"
#include "passes/passes.h"
#include "passes/strided_view.h"
#include "passes/transposes.h"

namespace graven::passes {
namespace {

using enum ElemwiseMode;

constexpr int kMaxDepth = 8;

bool is_plain_matmul(const Node& node) {
  const auto* param = node.as<opr::MatMul>();
  return param != nullptr && node.inputs.size() == 2 && !param->transpose_a &&
         param->activation.kind() == schema::ActivationKind::Identity;
}

// Whether the node is a reshape that only regroups the axes before the matrices.
bool regroups_matrices(const Node& node) {
  return node.is<opr::Reshape>() && node.dims.size() >= 2 && node.inputs[0].rank() >= 2 &&
         std::ranges::equal(std::span(node.dims).last(2), std::span(node.inputs[0].shape()).last(2)) &&
         product(node.dims) == product(node.inputs[0].shape());
}

// Adding an ordinary bias to it changes nothing, so Attention can tell it from the others.
bool hides_any_score(Var fill) {
  const double limit = fill.dtype() == DType::Float16 ? -INFINITY : -1e30;
  return scalar_of(fill).value_or(0) <= limit;
}

// From where(isnan(weights), 0, weights), by which PyTorch gives 0 to a query that may see no key.
Var guarded_weights(const Rewriter& rewriter, Var var) {
  if (!is_elemwise(var, Where)) return {};
  const Vars& inputs = var.node->inputs;
  const Var weights = inputs[2];
  const bool guards =
      is_elemwise(inputs[0], IsNan) && inputs[0].node->inputs[0] == weights && scalar_of(inputs[1]) == 0;
  const bool is_private = rewriter.use_count(inputs[0]) == 1 && rewriter.use_count(weights) == 2;
  return guards && is_private && weights.type() == var.type() ? weights : Var();
}

// Scores of five axes have their batch in two, as the samples and the windows of each.
Dims batch_and_heads(const Dims& scores) {
  return scores.size() == 4 ? Dims{scores[0], scores[1]} : Dims{scores[0] * scores[1], scores[2]};
}

// With the rank of the scores that it meets, but one axis for their batch.
Var as_bias_of(Var bias, const Dims& scores) {
  bias = opr::with_rank(bias, scores.size());
  if (scores.size() <= 4) return bias;
  Dims shape = bias.shape();
  if (shape[0] != 1 || shape[1] != 1) std::copy_n(scores.begin(), 2, shape.begin());
  return opr::reshape(opr::broadcast_to(bias, shape), {shape[0] * shape[1], shape[2], shape[3], shape[4]});
}

// scale * head_scales * product + the sum of the biases.
struct Scores {
  const Node* product = nullptr;
  double scale = 1;
  Var head_scales;             // In the new graph, if there are any.
  Vars biases;                 // In the new graph, as as_bias_of gives them.
  Dims heads;                  // The batch and the head count, if the scores have these two axes anywhere.
  std::optional<double> fill;  // The highest score that a Where gives to masked keys.
};

class Matcher {
 public:
  Matcher(Rewriter& rewriter, ConstantSizes& sizes) : rewriter_(rewriter), sizes_(sizes) {}

  Var match(const Node& result) {
    if (!is_plain_matmul(result) || result.as<opr::MatMul>()->transpose_b) return {};
    Var weights = result.inputs[0];
    while (is_private(weights) && regroups_matrices(*weights.node)) weights = weights.node->inputs[0];
    if (!is_private(weights)) return {};
    const Var guarded = guarded_weights(rewriter_, weights);
    if (guarded) weights = guarded;
    const auto* softmax = weights.node->as<opr::Softmax>();
    if (softmax == nullptr || softmax->log) return {};
    if (normalize_axis(softmax->axis, weights.rank()) + 1 != weights.rank()) return {};
    std::optional<Scores> scores = match_scores(weights.node->inputs[0], kMaxDepth);
    return scores ? build(*scores, result, *weights.node, bool{guarded}) : Var();
  }

 private:
  bool is_private(Var var) const { return rewriter_.use_count(var) == 1; }

  std::optional<Scores> match_scores(Var var, int depth) {
    if (depth == 0 || !is_private(var) || var.rank() < 2 || var.rank() > 5) return std::nullopt;
    std::optional<Scores> scores = match_step(var, depth - 1);
    if (!scores || var.rank() < 4) return scores;
    const Dims heads = batch_and_heads(var.shape());
    if (!scores->heads.empty() && scores->heads != heads) return std::nullopt;
    scores->heads = heads;
    return scores;
  }

  std::optional<Scores> match_step(Var var, int depth) {
    const Vars& inputs = var.node->inputs;
    if (is_plain_matmul(*var.node)) return Scores{var.node};
    if (regroups_matrices(*var.node)) return match_scores(inputs[0], depth);
    if (const std::optional<Scaled> scaled = as_scaled(var)) return match_scale(*scaled, depth);
    if (is_elemwise(var, Multiply)) return match_head_scales(var);
    if (is_elemwise(var, Add)) return match_bias(var, depth);
    if (is_elemwise(var, Where)) return match_fill(var, depth);
    return std::nullopt;
  }

  std::optional<Scores> match_scale(const Scaled& scaled, int depth) {
    std::optional<Scores> scores = match_scores(scaled.var, depth);
    if (!scores) return std::nullopt;
    scores->scale *= scaled.factor;
    if (scores->fill) *scores->fill *= scaled.factor;
    for (Var& bias : scores->biases) bias = bias * scaled.factor;
    return scores;
  }

  std::optional<Scores> match_bias(Var sum, int depth) {
    const Vars& terms = sum.node->inputs;
    for (const size_t side : {0, 1}) {
      if (!keeps_matrices(terms[side], sum)) continue;
      std::optional<Scores> scores = match_scores(terms[side], depth);
      if (!scores) continue;
      scores->biases.push_back(as_bias_of(rewriter_[terms[1 - side]], sum.shape()));
      return scores;
    }
    return std::nullopt;
  }

  // A Where that puts a very low number in place of the scores of masked keys.
  std::optional<Scores> match_fill(Var masked, int depth) {
    const Vars& inputs = masked.node->inputs;
    const bool keeps_if_true = hides_any_score(inputs[2]);
    const Var inner = inputs[keeps_if_true ? 1 : 2], fill = inputs[keeps_if_true ? 2 : 1];
    if (!hides_any_score(fill) || !keeps_matrices(inner, masked)) return std::nullopt;
    std::optional<Scores> scores = match_scores(inner, depth);
    if (!scores) return std::nullopt;
    scores->fill = std::max(scores->fill.value_or(-INFINITY), scalar_of(fill).value_or(0));
    // The fill replaces the earlier biases too: two lowest floats would add up to minus infinity.
    Var kept = opr::scalar_like(rewriter_[fill], 0);
    for (Var earlier : scores->biases) {
      if (earlier.rank() != masked.rank()) return std::nullopt;
      kept = kept + earlier;
    }
    const Var mask = rewriter_[inputs[0]];
    const Var bias =
        keeps_if_true ? opr::where(mask, kept, rewriter_[fill]) : opr::where(mask, rewriter_[fill], kept);
    scores->biases = {as_bias_of(bias, masked.shape())};
    return scores;
  }

  // A product times a constant for each head, as in cosine attention.
  std::optional<Scores> match_head_scales(Var var) {
    const Vars& inputs = var.node->inputs;
    const size_t side = inputs[0].node->foldable ? 1 : 0;
    const Var product = inputs[side];
    if (var.rank() != 4 || product.type() != var.type() || !is_private(product) ||
        !is_plain_matmul(*product.node))
      return std::nullopt;
    const Var scales = opr::with_rank(rewriter_[inputs[1 - side]], 4);
    if (scales.shape() != Dims{1, var.shape()[1], 1, 1} || !is_moderate_factor(sizes_.of(scales)))
      return std::nullopt;
    return Scores{.product = product.node, .head_scales = scales};
  }

  // A mask often has extents of its own for the queries and keys. `build` deals with those.
  static bool keeps_matrices(Var operand, Var result) {
    return operand.rank() == result.rank() &&
           std::equal(result.shape().begin(), result.shape().end() - 2, operand.shape().begin());
  }

  // q or k in the new graph, without the scalar factors among the reshapes and transposes that make it.
  Scaled unscaled(Var var, int depth = kMaxDepth) {
    const Node& node = *var.node;
    if (depth == 0 || !is_private(var)) return {rewriter_[var]};
    if (const std::optional<Scaled> outer = as_scaled(var)) {
      const Scaled inner = unscaled(outer->var, depth - 1);
      return {inner.var, inner.factor * outer->factor};
    }
    if (!node.is<opr::Reshape>() && !node.is<opr::Transpose>()) return {rewriter_[var]};
    const Scaled inner = unscaled(node.inputs[0], depth - 1);
    return {rewriter_.graph().shallow_copy(node, {inner.var}).output(), inner.factor};
  }

  // Exporters often make one axis of batch and heads. The way q is read tells them apart.
  static Dims split_heads(Var q) {
    if (q.rank() != 3) return {1, 1};
    const Dims factors = StridedView::of(q).factors_of(0);
    const Dim heads = !factors.empty() && provably_less(0, factors.back()) ? factors.back() : 1;
    return {floor_div(q.shape()[0], heads), heads};
  }

  // As (batch, heads, rows, columns), where either of the first two may be 1 if `broadcasts`.
  static Var with_heads(Var x, const Dims& heads, bool broadcasts = false) {
    if (x.rank() == 4)
      return broadcasts || std::ranges::equal(std::span(x.shape()).first(2), heads) ? x : Var();
    if (x.rank() > 5 || (x.rank() == 5 && batch_and_heads(x.shape()) != heads)) return {};
    const Dim matrices = product(Dims(x.shape().begin(), x.shape().end() - 2));
    if (matrices == product(heads))
      return opr::reshape(x, {heads[0], heads[1], x.shape().end()[-2], x.shape().back()});
    return broadcasts && matrices == 1 ? opr::with_rank(x, 4) : Var();
  }

  // As in attention among channels. No tile holds such a head, and the scores are smaller than the queries.
  static bool has_few_wide_keys(Var k) {
    constexpr int64_t kWidestTiledHead = 256;
    return provably_less(max(k.shape()[2], kWidestTiledHead), k.shape()[3]);
  }

  Var build(const Scores& scores, const Node& result, const Node& softmax, bool is_guarded) {
    // MatMul packs a weight once, and Attention would pack it on each run.
    if (scores.product->inputs[1].node->foldable || result.inputs[1].node->foldable) return {};
    const Scaled q = unscaled(scores.product->inputs[0]);
    Scaled k = unscaled(scores.product->inputs[1]);
    if (!scores.product->as<opr::MatMul>()->transpose_b)
      k.var = merged_transpose(k.var, matrix_transposition(k.var.rank()));
    const Dims heads = scores.heads.empty() ? split_heads(q.var) : scores.heads;
    Vars inputs{with_heads(q.var, heads), with_heads(k.var, heads),
                with_heads(rewriter_[result.inputs[1]], heads)};
    if (std::ranges::count(inputs, Var()) != 0 || !with_heads(rewriter_[result.inputs[0]], heads)) return {};
    if (result.inputs[0].rank() != result.inputs[1].rank()) return {};
    if (result.inputs[0].rank() == 5 && result.inputs[0].shape()[0] != result.inputs[1].shape()[0]) return {};
    if (has_few_wide_keys(inputs[1])) return {};
    // The product with v allows no other count of keys than its own.
    const Dims& weights = softmax.output().shape();
    if (weights.back() != inputs[1].shape()[2] && inputs[2].shape()[2] != inputs[1].shape()[2]) return {};
    inputs[0] = opr::broadcast_to(inputs[0], {heads[0], heads[1], weights.end()[-2], inputs[0].shape()[3]});
    if (scores.head_scales) inputs[0] = inputs[0] * scores.head_scales;
    for (Var bias : scores.biases) {
      bias = with_heads(bias, heads, true);
      if (!bias) return {};
      if (inputs.size() == 4) bias = inputs.back() + bias;
      inputs.resize(4);
      inputs[3] = bias;
    }
    if (!provably_less(0, heads[1]) || scores.fill.value_or(-INFINITY) > 2 * dnn::kSelectingBias) return {};
    const Graph::Scope scope(rewriter_.graph(), rewriter_.origin_with(std::array{scores.product, &softmax}));
    const double scale = scores.scale * q.factor * k.factor;
    const Var y = opr::attention(
        inputs, {.layout = schema::AttentionLayout::HeadsFirst,
                 .scale = scale,
                 .mask = scores.fill ? schema::AttentionMask::Select : schema::AttentionMask::Add,
                 .zero_nan_weights = is_guarded});
    return opr::reshape(y, result.output().shape());
  }

  Rewriter& rewriter_;
  ConstantSizes& sizes_;
};

}  // namespace

GraphPtr recognize_attention(const Graph& graph) {
  ConstantSizes sizes;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node, const Vars&) -> Replacement {
    return Matcher(rewriter, sizes).match(node);
  });
}

}  // namespace graven::passes
