// LayerNorm together with the sum before it.
#include "opr/normalization.h"

#include "importer/converters/microsoft/family.h"
#include "importer/converters/microsoft/operands.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/quantization.h"
#include "opr/reduce.h"

namespace graven::importer::microsoft {
namespace {

// Gives y, the mean and 1 / deviation. `beta` may be empty.
Vars normalize(NodeContext& node, std::string_view op_type, Var x, Var gamma, Var beta) {
  return standard_operator(node, op_type, {x, gamma, beta}, {{"epsilon", node.real("epsilon", 1e-12F)}});
}

// ONNX Runtime puts this one in the standard domain.
Vars simplified_layer_normalization(NodeContext& node) {
  const Vars results = find_converter("RMSNormalization")->convert(node);
  return {results[0], results[2]};
}

// The bias comes first, so that it can join the MatMul that made the input. The statistics stay float32.
template <bool kRms>
Vars skip_layer_normalization(NodeContext& node) {
  constexpr size_t kBias = kRms ? 3 : 4;
  const auto wide = [&](size_t index) { return float16_to_float32(node.input(index)); };
  const Var sum = (node.has_input(kBias) ? wide(0) + wide(kBias) : wide(0)) + wide(1);
  const Vars results = normalize(node, kRms ? "RMSNormalization" : "LayerNormalization", sum, wide(2),
                                 !kRms && node.has_input(3) ? wide(3) : Var());
  const Var mean = kRms ? opr::filled(node.graph(), results[1].dtype(), 0, results[1].shape()) : results[1];
  const DType dtype = node.input(0).dtype();
  return {opr::cast(results[0], dtype), mean, results[2], opr::cast(sum, dtype)};
}

enum EmbeddingInput : size_t { Words, Segments, WordTable, PositionTable, SegmentTable, Gamma, Beta, Mask };

// The number of tokens in each sample, or zeros without a mask.
Var mask_index(NodeContext& node) {
  node.ignore("mask_index_type");  // It serves only ONNX's shape inference.
  if (!node.has_input(Mask))
    return opr::filled(node.graph(), DType::Int32, 0, {node.input(Words).shape()[0]});
  return opr::sum(opr::cast(opr::elemwise(ElemwiseMode::Equal, {node.input(Mask), 1.0}), DType::Int32), {1});
}

// values_of(input, stored) gives floats for what was taken from a table, from gamma or from beta.
Vars embed(NodeContext& node, Var positions, FunctionRef<Var(EmbeddingInput, Var)> values_of) {
  const Var words = node.input(Words);
  opr::require_rank(words.type(), 2, 2, "input_ids");
  const auto look_up = [&](EmbeddingInput table, Var ids) {
    return values_of(table, opr::gather(node.input(table), ids));
  };
  Var sum = look_up(WordTable, words) +
            look_up(PositionTable, positions ? positions : opr::iota(node.graph(), words.shape()[1]));
  if (node.has_input(Segments)) sum = sum + look_up(SegmentTable, node.input(Segments));
  const Var y = normalize(node, "LayerNormalization", sum, values_of(Gamma, node.input(Gamma)),
                          values_of(Beta, node.input(Beta)))[0];
  return {y, mask_index(node), sum};
}

Vars embed_layer_normalization(NodeContext& node) {
  const Vars results = embed(node, optional_input(node, 8),
                             [](EmbeddingInput, Var stored) { return float16_to_float32(stored); });
  const DType dtype = node.input(WordTable).dtype();
  return {opr::cast(results[0], dtype), results[1], opr::cast(results[2], dtype)};
}

// The scales of the five weights follow the mask, and their zero points follow those.
Vars quantized_embed_layer_normalization(NodeContext& node) {
  constexpr size_t kToScale = 6, kToZeroPoint = 11;
  return embed(node, Var(), [&](EmbeddingInput input, Var stored) {
    return opr::dequantize({stored, opr::reshape(node.input(input + kToScale), {}),
                            opr::reshape(node.input(input + kToZeroPoint), {})});
  });
}

}  // namespace

Converters normalization_converters() {
  return {{"SimplifiedLayerNormalization", simplified_layer_normalization},
          {"com.microsoft.EmbedLayerNormalization", embed_layer_normalization},
          {"com.microsoft.QEmbedLayerNormalization", quantized_embed_layer_normalization},
          {"com.microsoft.SkipLayerNormalization", skip_layer_normalization<false>},
          {"com.microsoft.SkipSimplifiedLayerNormalization", skip_layer_normalization<true>}};
}

}  // namespace graven::importer::microsoft
