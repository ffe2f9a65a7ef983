#include "importer/narrow_weights.h"

namespace graven::importer {

void offer_narrow_weights(const NarrowWeights& weights, OnnxGraph& graph) {
  for (OnnxNode& node : graph.nodes) {
    if (node.op_type != "DequantizeLinear" && node.op_type != "GatherBlockQuantized") continue;
    if (node.inputs.empty() || !weights.contains(node.inputs[0])) continue;
    node.attributes[std::string(kCodeBitsAttribute)] = weights.at(node.inputs[0]).bits;
    for (std::string& input : node.inputs) {
      const auto weight = weights.find(input);
      if (weight == weights.end()) continue;
      input += " as bytes";
      graph.initializers[input] = weight->second.codes;
    }
  }
}

}  // namespace graven::importer
