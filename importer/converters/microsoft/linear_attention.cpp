// The layers that hybrid decoders have in place of attention.
#include "importer/converters/microsoft/family.h"
#include "importer/converters/microsoft/operands.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/layout.h"

namespace graven::importer::microsoft {
namespace {

Vars causal_conv_with_state(NodeContext& node) {
  refuse_unless(node, "ndim", 1);
  for (const char* name : {"channels_last", "state_window"}) refuse_flag(node, name);
  return find_converter("CausalConvWithState")->convert(node);
}

// Here kv_num_heads counts the heads of the values. The keys may have fewer, of the queries' size.
Vars linear_attention(NodeContext& node) {
  refuse_flag(node, "state_window");
  node.ignore("chunk_size");
  Vars inputs;
  for (size_t index = 0; index < node.source().inputs.size(); ++index)
    inputs.push_back(optional_input(node, index));
  for (const size_t index : {0, 1}) opr::require_rank(node.input(index).type(), 3, 3, "the query or key");
  const int64_t heads = positive_attribute(node, "q_num_heads");
  const int64_t size = node.input(0).shape()[2].value() / heads;
  require(size > 0, "the query is {}, which is too narrow for {} heads", node.input(0).type(), heads);
  const Vars results = standard_operator(node, "LinearAttention", inputs,
                                         {{"q_num_heads", heads},
                                          {"kv_num_heads", node.input(1).shape()[2].value() / size},
                                          {"v_num_heads", positive_attribute(node, "kv_num_heads")},
                                          {"scale", node.real("scale", 0)},
                                          {"update_rule", node.text("update_rule", "gated_delta")}});
  return {results[0], results[1]};
}

// Gives the decay, and beta.
Vars linear_attention_gate(NodeContext& node) {
  Vars results{node.input(2) * opr::elemwise(ElemwiseMode::Softplus, {node.input(0) + node.input(1)})};
  if (node.has_input(3)) results.push_back(opr::sigmoid(node.input(3)));
  return results;
}

// Each run of as many elements as there are scales is normalised by itself.
Vars gated_rms_norm(NodeContext& node) {
  using enum ElemwiseMode;
  const Var x = node.input(0), scale = node.input(1);
  opr::require_rank(x.type(), 1, kMaxRank - 1, "the input");
  opr::require_rank(scale.type(), 1, 1, "the scale");
  Dims runs = x.shape();
  runs.back() = floor_div(runs.back(), scale.shape()[0]);
  runs.push_back(scale.shape()[0]);
  const Var normalized = standard_operator(node, "RMSNormalization", {opr::reshape(x, runs), scale},
                                           {{"epsilon", node.real("epsilon", 1e-5F)}})[0];
  const auto activation =
      node.choice<ElemwiseMode>("activation", {{"silu", Silu}, {"swish", Silu}, {"sigmoid", Sigmoid}});
  return {opr::reshape(normalized, x.shape()) * opr::elemwise(activation, {node.input(2)})};
}

}  // namespace

Converters linear_attention_converters() {
  return {{"com.microsoft.CausalConvWithState", causal_conv_with_state},
          {"com.microsoft.GatedRMSNorm", in_float32<gated_rms_norm>},
          {"com.microsoft.LinearAttention", linear_attention},
          {"com.microsoft.LinearAttentionGate", in_float32<linear_attention_gate>}};
}

}  // namespace graven::importer::microsoft
