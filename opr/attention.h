#pragma once

#include "graph/graph.h"
#include "schema/attention.h"

namespace graven::opr {

// softmax(scale * q k^T + bias) v, per head, from (q, k, v, [bias]) or from (qkv, [bias]).
// A packed qkv is (batch, sequence, 3, heads, size), and SequenceFirst. k and v may have fewer heads than q,
// each serving a run of neighbouring ones. bias broadcasts to (batch, heads, queries, keys), and may be
// float32 beside float16. A key that `causal` hides is not read, nor is its value.
struct Attention {
  using Param = schema::AttentionParam;
  static constexpr std::string_view name = "Attention";
  static constexpr InputCounts input_counts{1, 2, 3, 4};
  static constexpr Traits traits{.precision = PrecisionTrait::Gemm};
  static constexpr bool has_bias(size_t input_count) { return input_count % 2 == 0; }
  static TensorTypes infer(const Param& param, const Operands& in);
  static double multiply_adds(const Param& param, const TensorDescs& in, const TensorDesc& out);
};

using AttentionOperators = TypeList<Attention>;

Var attention(const Vars& inputs, const Attention::Param& param);

}  // namespace graven::opr
