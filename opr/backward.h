#pragma once

#include "opr/checks.h"

// A backward operator checks its operands by running the shape rule of its forward operator.
namespace graven::opr {

// What Forward gives on these of the operands.
template <class Forward>
TensorTypes forward_types(const typename Forward::Param& param, const Operands& in,
                          std::initializer_list<size_t> picked) {
  Operands forward;
  for (size_t index : picked) {
    forward.types.push_back(in[index]);
    forward.constants.push_back(in.constants[index]);
  }
  return Forward::infer(param, forward);
}

inline void require_type(const TensorType& type, const TensorType& expected, std::string_view what) {
  require(type.dtype == expected.dtype, "{} is {}, expected {}", what, type.dtype, expected.dtype);
  require_shape(type, expected.shape, what);
}

}  // namespace graven::opr
