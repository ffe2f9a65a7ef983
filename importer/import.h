#pragma once

#include <map>
#include <string>

#include "graph/graph.h"

namespace graven::importer {

struct Options {
  // Fixes an input's shape, and its symbols wherever else they appear; or one symbol, given as one extent.
  std::map<std::string, Shape> shapes;
  std::map<std::string, Tensor> frozen;  // Makes an input a constant.
  bool trainable = false;                // Makes the weights states.
};

// Refuses a model with one report of everything in it that cannot be imported.
GraphPtr import_onnx(const std::string& path, const Options& options = {});

struct Imported {
  GraphPtr graph;
  std::map<std::string, std::string> metadata;
};
Imported import_with_metadata(const std::string& path, const Options& options = {});

// NumPy makes float64 unless it is told otherwise. For a float32 input that is converted, with a notice.
Tensor narrowed_for_input(std::string_view name, DType declared, const Tensor& value);

}  // namespace graven::importer
