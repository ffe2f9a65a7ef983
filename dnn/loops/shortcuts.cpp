#include "dnn/loops/shortcuts.h"

#include <cmath>

#include "base/dtype.h"

namespace graven::dnn::loops {

using enum ElemwiseMode;

Value exactly_narrow(Builder& builder, Value value) {
  const Instruction wide = builder.nest()[value];
  if (wide.dtype != DType::Float32) return kNoValue;
  if (wide.op == Op::Cast)
    return is_narrow_float(builder.nest()[wide.operands[0]].dtype) ? wide.operands[0] : kNoValue;
  if (wide.op != Op::Compute || (wide.mode != Abs && wide.mode != Negate && wide.mode != Sign))
    return kNoValue;
  const Value operand = exactly_narrow(builder, wide.operands[0]);
  return operand == kNoValue ? kNoValue : builder.compute(wide.mode, {operand});
}

Value test_narrow_floats(Builder& builder, ElemwiseMode mode, const std::vector<Value>& operands) {
  if (mode != IsNan && mode != Equal) return kNoValue;
  const bool starts_with_scalar = builder.nest()[operands[0]].axes == 0;
  const Value x = exactly_narrow(builder, starts_with_scalar ? operands.back() : operands[0]);
  if (x == kNoValue) return kNoValue;
  if (mode == IsNan) return builder.compute(IsNan, {x});

  const DType narrow = builder.nest()[x].dtype;
  const Value wide = starts_with_scalar ? operands[0] : operands[1];
  Value other = exactly_narrow(builder, wide);
  if (other == kNoValue && builder.nest()[wide].axes == 0) {
    // A number that the narrow type lacks equals nothing, as NaN does.
    const Value rounded = builder.cast(builder.cast(wide, narrow), DType::Float32);
    const Value is_exact = builder.compute(Equal, {rounded, wide});
    other =
        builder.cast(builder.compute(Where, {is_exact, wide, builder.literal(NAN, DType::Float32)}), narrow);
  }
  return other != kNoValue && builder.nest()[other].dtype == narrow ? builder.compute(Equal, {x, other})
                                                                    : kNoValue;
}

Value sum_of_dequantized(Builder& builder, Value value, int64_t length) {
  const Instruction step = builder.nest()[value];
  if (step.op != Op::Quantize || step.dtype != DType::Float32 || length > INT32_MAX / UINT8_MAX)
    return kNoValue;
  const Value scale = step.operands[1], zero_point = step.operands[2];
  if (((builder.nest()[scale].axes | builder.nest()[zero_point].axes) & builder.nest().reduced) != 0)
    return kNoValue;
  const Value sum = builder.reduce(Add, builder.cast(step.operands[0], DType::Int32));
  const Value excess =
      builder.compute(Multiply, {zero_point, builder.literal(static_cast<double>(length), DType::Int32)});
  return builder.compute(Multiply,
                         {builder.cast(builder.compute(Subtract, {sum, excess}), DType::Float32), scale});
}

}  // namespace graven::dnn::loops
