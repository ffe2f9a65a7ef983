#pragma once

#include "opr/quantization.h"
#include "test/support/fixture.h"

// Quantised nodes on random integers, with scales at which some results saturate and most do not.
namespace graven::test {

using opr::boxed;

// An input that uses all quantised values.
inline Var bytes(Fixture& f, DType dtype, const Shape& shape) {
  return f.input_of(f.random({dtype, shape}, lowest_quantized(dtype), highest_quantized(dtype) + 1));
}

// For a sum of `depth` products, or of none.
inline schema::QuantizedParam steps_for(DType x, int64_t depth, DType y) {
  schema::QuantizedParam param;
  param.x = {depth == 0 ? 0.02F : 0.02F / std::sqrt(static_cast<float>(depth)), lowest_quantized(x) + 101};
  param.z = {0.011F, 77};
  param.y = {0.017F, lowest_quantized(y) + 133};
  param.dtype = y;
  return param;
}

template <class Op>
Var quantized_linear(Fixture& f, const schema::QuantizedParam& param, Var x, const Shape& w, int64_t channels,
                     std::optional<DType> z = std::nullopt, bool are_weights_fed = false) {
  Vars inputs{x};
  for (const Tensor& value :
       {f.random({DType::Int8, w}, -128, 128), f.random({DType::Float32, {channels}}, 0.005, 0.02),
        f.random({DType::Int32, {channels}}, -5000, 5000)}) {
    inputs.push_back(are_weights_fed ? f.input_of(value) : f.constant(value));
  }
  if (z) {
    Operands operands = operands_of({.inputs = inputs});
    const Shape shape = to_shape(Op::infer(param, operands)[0].shape).value();
    inputs.push_back(is_byte(*z) ? bytes(f, *z, shape) : f.input_of(f.random({*z, shape})));
  }
  return apply<Op>(param, inputs);
}

}  // namespace graven::test
