#pragma once

#include <vector>

#include "importer/onnx_file.h"

namespace graven::importer {

// Its inputs, and the values around it that its subgraphs read by name.
std::vector<std::string_view> names_read_by(const OnnxNode& node);

// The nodes that the outputs depend on, each after those that it reads, and otherwise in the file's order.
// Refuses a cycle, and a value that is defined twice.
std::vector<const OnnxNode*> needed_nodes(const OnnxGraph& graph);

}  // namespace graven::importer
