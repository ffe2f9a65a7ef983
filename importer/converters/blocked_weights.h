#pragma once

#include "opr/block_quantization.h"

namespace graven::importer {

// The values of a constant of any rank that is quantised in blocks along one axis. They are gathered from a
// block-quantised matrix, so the constant stays packed, and a pass lets MatMul and Gather read it as it is.
//
// `codes` has a byte for each, and so have the zero points, which are 0 if they are absent. They and the
// scales have the shape of the codes, but for the axis.
Var dequantize_blocks(const schema::BlockQuantizedParam& format, const Tensor& codes, size_t axis, Var scales,
                      Var zero_points);

}  // namespace graven::importer
