#include "importer/converters/attention_steps.h"

#include <cmath>

#include "importer/converter.h"
#include "opr/attention.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/normalization.h"
#include "opr/source.h"

namespace graven::importer {
namespace {

// The heads of q that share one of k are multiplied as one matrix, so that k is not repeated.
Var times_keys(Var q, Var k) {
  const Dims& shape = q.shape();
  const Dim key_heads = k.shape()[1];
  const Var stacked =
      opr::reshape(q, {shape[0], key_heads, floor_div(shape[1], key_heads) * shape[2], shape[3]});
  return opr::reshape(opr::matmul(stacked, k, {.transpose_b = true}),
                      {shape[0], shape[1], shape[2], k.shape()[2]});
}

}  // namespace

Var split_heads(Var x, int64_t heads) {
  opr::require_rank(x.type(), 3, 3, "an input");
  return opr::reshape(x, {x.shape()[0], x.shape()[1], heads, floor_div(x.shape()[2], heads)});
}

Var merge_heads(Var x) {
  return opr::reshape(x, {x.shape()[0], x.shape()[1], x.shape()[2] * x.shape()[3]});
}

Var swap_heads_and_sequence(Var x) {
  return opr::transpose(x, {0, 2, 1, 3});
}

// A masked score is replaced rather than added to, so that a NaN in its key is dropped.
Vars score_stages(Var q, Var k, Var bias, double scale, double cap) {
  const Var scaled = times_keys(float16_to_float32(q) * scale, float16_to_float32(k));
  const Var capped = cap != 0 ? opr::tanh(scaled / cap) * cap : scaled;
  if (!bias) return {scaled, capped, capped, opr::softmax(capped)};
  const Var is_masked = opr::elemwise(ElemwiseMode::Equal, {bias, -INFINITY});
  const Var biased = opr::where(is_masked, -INFINITY, capped + float16_to_float32(bias));
  return {scaled, capped, biased, opr::where(is_masked, 0.0, opr::softmax(biased))};
}

// A GEMM would multiply a masked NaN in v by its weight of 0. Attention skips it, and takes the scores as its
// bias, beside a q and a k that add nothing.
Var attend_by_scores(Var scores, Var v) {
  constexpr int64_t kHeadSize = 8;  // The least that a GPU's tiled kernels take.
  const auto zeros_for = [&](Dims shape) {
    shape.back() = kHeadSize;
    return opr::broadcast_to(opr::scalar_like(v, 0), shape);
  };
  return opr::attention({zeros_for(scores.shape()), zeros_for(v.shape()), v, scores},
                        {.layout = schema::AttentionLayout::HeadsFirst, .scale = 1});
}

Var rotate_pairs(Var x, Var cosines, Var sines, bool interleaved) {
  const Dim pairs = cosines.shape().back();
  const int64_t pair_axis = interleaved ? -1 : -2;
  const Dims shape{x.shape()[0], x.shape()[1], x.shape()[2], interleaved ? pairs : 2,
                   interleaved ? 2 : pairs};
  const Var both = opr::reshape(opr::slice_axis(x, 3, 0, 2 * pairs), shape);
  const Var swapped = opr::slice_axis(both, pair_axis + 5, 1, 2, -1);
  // A factor for each member of each pair, worked out once for all heads.
  const auto factors = [&](Var angles, double first_sign) {
    const Tensor signs = Tensor::of<double>(interleaved ? Shape{2} : Shape{2, 1}, {first_sign, 1});
    return opr::unsqueeze(angles, {pair_axis}) * opr::cast(opr::constant(x.graph(), signs), x.dtype());
  };
  const Var y = opr::reshape(both * factors(cosines, 1) + swapped * factors(sines, -1),
                             {x.shape()[0], x.shape()[1], x.shape()[2], 2 * pairs});
  const Dim rest = x.shape()[3] - 2 * pairs;
  return rest == 0 ? y : opr::concat({y, opr::slice_axis(x, 3, 2 * pairs, rest)}, 3);
}

}  // namespace graven::importer
