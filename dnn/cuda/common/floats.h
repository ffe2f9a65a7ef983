#pragma once

#include "base/dtype.h"
#include "dnn/cuda/queue.h"

namespace graven::dnn::cuda {

// Of float16 or bfloat16.
inline constexpr int64_t kHalvesPerVector = kVectorBytes / sizeof(uint16_t);

// Those that our own GEMMs take.
constexpr bool is_usual_float(DType dtype) {
  return dtype == DType::Float32 || is_narrow_float(dtype);
}

}  // namespace graven::dnn::cuda
