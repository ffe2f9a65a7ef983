#pragma once

#include <map>
#include <string>

#include "editing/network.h"

namespace graven::importer {

struct Options {
  // Fixes an input's shape, and its symbols wherever else they appear; or one symbol, given as one extent.
  std::map<std::string, Shape> shapes;
  std::map<std::string, Tensor> frozen;  // Makes an input a constant.
  // Tensors, or nodes, that take the place of the model's outputs. What only those needed is never converted.
  std::vector<std::string> outputs;
  std::vector<std::string>
      trainable;  // Makes states of the weights that match these patterns, such as "fc.*".
};

// Refuses a model with one report of everything in it that cannot be imported.
GraphPtr import_onnx(const std::string& path, const Options& options = {});
// Likewise, with the names of its tensors and its metadata.
Network import_network(const std::string& path, const Options& options = {});

// NumPy makes float64 unless it is told otherwise. For a float32 input that is converted, with a notice.
Tensor narrowed_for_input(std::string_view name, DType declared, const Tensor& value);

}  // namespace graven::importer
