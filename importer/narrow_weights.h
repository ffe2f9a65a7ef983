#pragma once

#include "importer/onnx_file.h"

// No dtype is narrower than a byte. So the operators that only dequantise a weight of 2 or 4 bits get a copy
// of it with a byte for each code, and the attribute below. To any other operator the weight is unsupported.
namespace graven::importer {

inline constexpr std::string_view kCodeBitsAttribute = "bits of a code";

struct NarrowWeight {
  Tensor codes;  // int8 or uint8.
  int64_t bits;
};

using NarrowWeights = std::map<std::string, NarrowWeight>;

// `weights` are those of the graph and of the graphs around it.
void offer_narrow_weights(const NarrowWeights& weights, OnnxGraph& graph);

}  // namespace graven::importer
