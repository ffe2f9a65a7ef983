#pragma once

#include "importer/onnx_file.h"

namespace graven::importer {

// The weights that match the patterns, each with the name of its state. That is its own, unless the exporter
// has folded a BatchNorm into it: then ".folded" follows, so that it cannot pass for the original. Warns of
// all that are no longer the module's. The running statistics of a BatchNormalization in training mode become
// states too.
std::map<std::string, std::string> trainable_weights(const OnnxGraph& graph,
                                                     const std::vector<std::string>& patterns);

}  // namespace graven::importer
