#include "opr/random.h"

#include <bit>

#include "base/hash.h"
#include "importer/converter.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/reduce.h"
#include "opr/selection.h"

namespace graven::importer {
namespace {

using enum ElemwiseMode;
using opr::elemwise;
using schema::Distribution;

// The node's name and its own seed pick the sequence.
Var key_of(NodeContext& node, double seed) {
  const uint64_t name = checksum(join(node.graph().origin().names.items()));
  return opr::random_key(node.graph(), hash_combine(name, std::bit_cast<uint64_t>(seed)));
}

// In float32 or float64, whichever holds `dtype`.
Var draw(NodeContext& node, Distribution distribution, DType dtype, Dims shape) {
  require(is_float(dtype), "it needs a float type, not {}", dtype);
  return opr::random(key_of(node, node.real("seed", 0)),
                     {.distribution = distribution, .dtype = accumulator_of(dtype)}, std::move(shape));
}

Var scaled_and_shifted(Var x, double scale, double shift) {
  const Var scaled = x * scale;
  return shift == 0 ? scaled : scaled + shift;
}

Var normal(NodeContext& node, DType dtype, const Dims& shape) {
  const Var standard = draw(node, Distribution::Normal, dtype, shape);
  return opr::cast(scaled_and_shifted(standard, node.real("scale", 1), node.real("mean", 0)), dtype);
}

Var uniform(NodeContext& node, DType dtype, const Dims& shape) {
  const double low = node.real("low", 0);
  const Var share = draw(node, Distribution::Uniform, dtype, shape);
  return opr::cast(scaled_and_shifted(share, node.real("high", 1) - low, low), dtype);
}

template <auto kDraw>
Vars of_given_shape(NodeContext& node) {
  return {kDraw(node, node.dtype("dtype", DType::Float32), to_dims(node.required<Shape>("shape")))};
}

template <auto kDraw>
Vars like_input(NodeContext& node) {
  return {kDraw(node, node.dtype("dtype", node.input(0).dtype()), node.input(0).shape())};
}

Vars bernoulli(NodeContext& node) {
  const Var p = node.input(0);
  const Var share = draw(node, Distribution::Uniform, p.dtype(), p.shape());
  return {opr::cast(elemwise(Less, {share, opr::cast(p, share.dtype())}), node.dtype("dtype", p.dtype()))};
}

// A sample is the count of the classes whose running total a uniform number reaches.
Vars multinomial(NodeContext& node) {
  opr::require_rank(node.input(0).type(), 2, 2, "the input");
  opr::require_float(node.input(0).type(), "the input");
  const Var logits = opr::unsqueeze(opr::cast(node.input(0), DType::Float64), {1});
  const Var weights = opr::exp(logits - opr::reduce(schema::ReduceMode::Max, logits, {2}, true));
  const Var totals = apply<opr::Cumulative>({.axis = 2}, {weights});
  const Var whole = opr::slice_axis(totals, 2, totals.shape()[2] - 1, 1);
  const Var share = draw(node, Distribution::Uniform, DType::Float64,
                         {logits.shape()[0], node.integer("sample_size", 1), 1});
  const Var is_reached = elemwise(LessEqual, {totals, share * whole});
  return {opr::cast(opr::sum(opr::cast(is_reached, DType::Int32), {2}), node.dtype("dtype", DType::Int32))};
}

bool is_known_zero(NodeContext& node, size_t index) {
  return node.has_input(index) && node.input(index).node->foldable &&
         node.constant(index).to_vector<double>() == std::vector{0.0};
}

Vars dropout(NodeContext& node) {
  node.ignore("ratio");  // Only opsets without a training mode have it.
  const auto seed = static_cast<double>(node.integer("seed", 0));
  const Var x = node.input(0);
  if (!node.has_input(2) || is_known_zero(node, 2) || is_known_zero(node, 1)) {
    const Var kept = opr::cast(opr::scalar_like(x, 1), node.opset() >= 10 ? DType::Bool : x.dtype());
    return {x, opr::broadcast_to(kept, x.shape())};
  }
  const Var wide = float16_to_float32(x);
  const Var given = node.has_input(1) ? opr::cast(opr::reshape(node.input(1), {}), wide.dtype())
                                      : opr::scalar_like(wide, 0.5);
  const Var ratio = opr::where(opr::reshape(node.input(2), {}), given, 0.0);
  const Vars results = apply<opr::Dropout>({}, {key_of(node, seed), wide, ratio}).node->outputs();
  return {opr::cast(results[0], x.dtype()), results[1]};
}

}  // namespace

Converters random_converters() {
  return {
      {"Bernoulli", bernoulli},
      {"Dropout", dropout},
      {"Multinomial", multinomial},
      {"RandomNormal", of_given_shape<normal>},
      {"RandomNormalLike", like_input<normal>},
      {"RandomUniform", of_given_shape<uniform>},
      {"RandomUniformLike", like_input<uniform>},
  };
}

}  // namespace graven::importer
