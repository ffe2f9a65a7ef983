#include "opr/attention.h"

#include "opr/checks.h"

namespace graven::opr {
namespace {

using schema::AttentionLayout;

// Swapping twice gives the stored order back.
Dims heads_first(Dims shape, AttentionLayout layout) {
  if (layout == AttentionLayout::SequenceFirst) std::swap(shape[1], shape[2]);
  return shape;
}

Dims operand_shape(const Attention::Param& param, const Operands& in, size_t which) {
  if (in.size() > 2) {
    require_rank(in[which], 4, 4, std::array{"q", "k", "v"}[which]);
    if (param.keys_first && which > 0) return permuted(in[which].shape, {1, 2, 0, 3});
    return heads_first(in[which].shape, param.layout);
  }
  require(!param.keys_first, "a packed qkv cannot have its keys first");
  require_rank(in[0], 5, 5, "a packed qkv");
  const Dims& packed = in[0].shape;
  require(may_equal(packed[2], 3) && param.layout == AttentionLayout::SequenceFirst,
          "a packed qkv must be (batch, sequence, 3, heads, size), not {}", packed);
  return {packed[0], packed[3], packed[1], packed[4]};
}

}  // namespace

TensorTypes Attention::infer(const Param& param, const Operands& in) {
  const bool has_bias = Attention::has_bias(in.size());
  Operands narrow = in;
  if (has_bias && is_narrow_float(in[0].dtype) && in.types.back().dtype == DType::Float32)
    narrow.types.pop_back();
  require_same_dtype(narrow);
  require_float(in[0], "q");
  const Dims q = operand_shape(param, in, 0);
  const Dims k = operand_shape(param, in, 1);
  const Dims v = operand_shape(param, in, 2);
  require_shape({.shape = k}, {q[0], k[1], k[2], q[3]}, "k, with its heads first,");
  require_shape({.shape = v}, {q[0], k[1], k[2], v[3]}, "v, with its heads first,");
  require(k[1] != 0 && may_equal(floor_div(q[1], k[1]) * k[1], q[1]), "{} heads of q cannot share {} of k",
          q[1], k[1]);
  if (has_bias) require_broadcasts_to(in.types.back(), {q[0], q[1], q[2], k[2]}, "bias");
  return {{in[0].dtype, heads_first({q[0], q[1], q[2], v[3]}, param.layout)}};
}

double Attention::multiply_adds(const Param& param, const TensorDescs& in, const TensorDesc& out) {
  const Shape& k = in[in.size() > 2 ? 1 : 0].shape;
  const int64_t keys = k[param.keys_first ? 0 : param.layout == AttentionLayout::SequenceFirst ? 1 : 2];
  const int64_t queries = out.count() / out.shape.back();
  return static_cast<double>(queries) * static_cast<double>(keys) *
         static_cast<double>(k.back() + out.shape.back());
}

Var attention(const Vars& inputs, const Attention::Param& param) {
  return apply<Attention>(param, inputs);
}

}  // namespace graven::opr
