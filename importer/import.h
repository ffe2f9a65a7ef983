#pragma once

#include <map>
#include <string>

#include "graph/graph.h"

namespace graven::importer {

struct Options {
  std::map<std::string, Shape> shapes;   // Fixes an input's shape, and its symbols wherever else they appear.
  std::map<std::string, Tensor> frozen;  // Makes an input a constant.
};

// Refuses a model with one report of everything in it that cannot be imported.
GraphPtr import_onnx(const std::string& path, const Options& options = {});

}  // namespace graven::importer
