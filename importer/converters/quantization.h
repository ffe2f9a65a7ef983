#pragma once

#include "importer/converter.h"

// How ONNX gives scales and zero points.
namespace graven::importer {

Var zero_point_or_zero(NodeContext& node, size_t index, DType dtype);

// A scale or zero point that broadcasts to x: one for all, one per element of an axis, or one per block along
// it.
Var spread(Var parameter, Var x, int64_t axis, int64_t block = 0);

}  // namespace graven::importer
