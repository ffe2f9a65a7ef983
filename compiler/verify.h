#pragma once

#include "compiler/compile.h"
#include "dnn/device.h"

namespace graven::compiler {

struct Verdict {
  // Per output, the relative L2 distance. It is infinite where an infinity or a NaN is not matched.
  std::vector<double> errors;
  bool agrees = true;
  // If it does not agree: the first pass after which it does not, or none if the graph as imported does not.
  std::string pass;
  std::string node;            // The first that differs then, and how.
  bool is_in_kernels = false;  // Whether that same graph agrees on the reference loops.
  // The first node that gives NaN in the reference too, if an output has one.
  std::string first_nan;
};

// Compares a graph, optimized and on a device, with the graph as it is on the reference loops.
Verdict verify(const GraphPtr& graph, const Tensors& inputs, const CompileOptions& options,
               const dnn::DeviceOptions& device, double tolerance);

}  // namespace graven::compiler
