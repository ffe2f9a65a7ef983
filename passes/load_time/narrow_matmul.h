#pragma once

#include "opr/matmul.h"

namespace graven::passes::load_time {

// A MatMul of float32 whose b is one matrix of float16 or bfloat16. Not every device has its kernels, so it
// is in no table and no file: there, b goes through a Cast.
struct NarrowMatMul : opr::MatMul {
  static constexpr std::string_view name = "NarrowMatMul";

  static TensorTypes infer(const Param& param, Operands in) {
    require(in[0].dtype == DType::Float32 && is_narrow_float(in[1].dtype) && in[1].rank() == 2 &&
                !param.transpose_a,
            "it takes float32 rows and a matrix of 16-bit floats, not {} and {}", in[0], in[1]);
    in.types[1].dtype = DType::Float32;
    return MatMul::infer(param, in);
  }
};

}  // namespace graven::passes::load_time
