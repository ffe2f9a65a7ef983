#pragma once

#include "dnn/algorithm.h"
#include "dnn/math/block_geometry.h"
#include "dnn/operators.h"
#include "schema/block_quantization.h"

namespace graven::dnn {

// Of any of the block-quantised operators.
inline BlockGeometry block_geometry(const Problem& problem) {
  const auto& format = problem.param.as<schema::BlockQuantizedParam>();
  const Shape& codes = problem.inputs[kCodesInput].shape;
  const bool is_gather = is_integer(problem.inputs[0].dtype);
  const size_t later_inputs = problem.is<op::BlockQuantizedGroupedMatMul>() ? 1 : 0;
  return {.rows = codes[0],
          .columns = (is_gather ? problem.outputs[0] : problem.inputs[0]).shape.back(),
          .block_size = format.block_size,
          .blocks = codes[1],
          .bits = static_cast<int>(format.bits),
          .has_zero_points = problem.inputs.size() > kZeroPointsInput + later_inputs};
}

}  // namespace graven::dnn
