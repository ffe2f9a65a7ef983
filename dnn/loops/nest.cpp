#include "dnn/loops/nest.h"

namespace graven::dnn::loops {

std::vector<Value> Instruction::dependencies() const {
  std::vector<Value> all = operands;
  if (piece != kNoValue) all.push_back(piece);
  if (guard != kNoValue) all.push_back(guard);
  return all;
}

AxisSet Nest::long_axes() const {
  AxisSet axes = 0;
  for (size_t axis = 0; axis < extents.size(); ++axis) axes |= extents[axis] > 1 ? 1U << axis : 0;
  return axes;
}

int64_t Nest::count_over(AxisSet axes) const {
  int64_t count = 1;
  for (size_t axis = 0; axis < extents.size(); ++axis) count *= contains(axes, axis) ? extents[axis] : 1;
  return count;
}

int64_t Nest::stride_of(Value index, size_t axis) const {
  const Instruction& instruction = program[index];
  if (!contains(instruction.axes, axis)) return 0;
  switch (instruction.op) {
    case Op::Axis: return 1;
    case Op::Remainder: return stride_of(instruction.operands[0], axis) % instruction.numbers[0];
    case Op::Quotient: return stride_of(instruction.operands[0], axis) / instruction.numbers[0];
    case Op::Affine: {
      int64_t stride = 0;
      for (size_t term = 0; term < instruction.operands.size(); ++term)
        stride += instruction.numbers[term + 1] * stride_of(instruction.operands[term], axis);
      return stride;
    }
    default: return 0;
  }
}

}  // namespace graven::dnn::loops
