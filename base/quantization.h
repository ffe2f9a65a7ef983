#pragma once

#include "base/dtype.h"

namespace graven {

// The types of quantised tensors.
constexpr bool is_byte(DType dtype) {
  return dtype == DType::Int8 || dtype == DType::UInt8;
}

constexpr int lowest_quantized(DType dtype) {
  return dtype == DType::Int8 ? -128 : 0;
}

constexpr int highest_quantized(DType dtype) {
  return lowest_quantized(dtype) + 255;
}

}  // namespace graven
