#pragma once

#include "dnn/loops/builder.h"

// Values that a narrower type gives without any loss. Each function gives kNoValue where it does not apply.
namespace graven::dnn::loops {

// A narrow float that equals the float32 `value`, if that only moves the sign of one, or takes it.
Value exactly_narrow(Builder& builder, Value value);

// IsNan or Equal, on narrow floats that stand for the operands.
Value test_narrow_floats(Builder& builder, ElemwiseMode mode, const std::vector<Value>& operands);

// The sum of `value` over a line of this length, in integers, if it dequantises the whole line alike.
Value sum_of_dequantized(Builder& builder, Value value, int64_t length);

}  // namespace graven::dnn::loops
