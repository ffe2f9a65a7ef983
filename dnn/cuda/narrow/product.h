#pragma once

#include <optional>

#include "dnn/cuda/narrow/gemv.h"
#include "dnn/float_epilogue.h"
#include "dnn/math/block_geometry.h"

namespace graven::dnn::cuda {

// x w^T, where w is one matrix of 16-bit floats or of codes, stored as (n, k).
struct NarrowProduct {
  int64_t m, n, k;
  std::optional<BlockGeometry> blocks;
};

// Of a MatMul, a NarrowMatMul or a BlockQuantizedMatMul without an empty operand.
std::optional<NarrowProduct> as_narrow_product(const Problem& problem);

// Products that read one x, and what a GEMV does around them. It names tensors by their places in a Call.
struct GemvOperands {
  struct Product {
    const Problem* problem;
    size_t first_input = 0;
    FloatEpilogue epilogue;  // Its inputs count from the product's first.
  };

  size_t x_input = 0;
  Gemv::Norm norm;
  std::optional<size_t> gamma_input, beta_input;
  std::vector<Product> products;  // Each has an output of its own, unless the first is the second's gate.
  bool is_gated = false;
};

// The bias, z and activation that the product has by itself. Empty if the GEMV cannot run it.
std::optional<FloatEpilogue> gemv_epilogue(const Problem& product);
// How many rows of x share one reading of the weights. It needs a product that the GEMV can run.
int64_t gemv_rows_at_once(const Problem& product);
// `inputs` are those of the Call. Null if the products are too unlike for one kernel.
KernelPtr make_gemv(const GemvOperands& operands, const std::vector<TensorDesc>& inputs);

}  // namespace graven::dnn::cuda
