#pragma once

#include <map>
#include <string>

#include "dnn/device.h"

// ONNX Runtime is a Python package, so only the command of Graven's Python package can compare with it.
namespace graven::cli {

struct Comparison {
  std::string onnx_path;
  Bytes compiled;
  std::map<std::string, Tensor> inputs;
  std::map<std::string, Tensor> frozen;  // ONNX Runtime takes these as inputs too.
  dnn::DeviceOptions device;
  double tolerance;
};

// It prints both results and times, and refuses results that differ.
using Comparer = void (*)(const Comparison& comparison);
void set_onnx_runtime_comparer(Comparer comparer);

}  // namespace graven::cli
