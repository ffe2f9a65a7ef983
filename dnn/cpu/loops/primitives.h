#pragma once

#include <array>
#include <vector>

#include "base/dtype.h"
#include "base/elemwise_modes.h"
#include "dnn/cpu/simd/activation.h"

// The operations on arrays that a fused loop is run from. A bool is any byte, and is true unless that is 0.
namespace graven::dnn::cpu {

// The most elements in a block: a cache line of the narrowest type.
inline constexpr int64_t kLongestBlock = 64;

// out[i] = f(a[i], b[i], c[i]). `out` may be an operand whose elements have its size.
struct Primitive {
  simd::RowFunction function = nullptr;
  // The function takes only multiples of this power of two, which keeps its code small.
  uint8_t block = 1;
  std::array<uint8_t, 4> sizes{};  // Of the elements of a, b, c and out. 0 for what it does not read.

  void operator()(const void* a, const void* b, const void* c, void* out, int64_t count) const;
};

// `dtype` is that of the last operand, and no narrow float.
Primitive compute_primitive(ElemwiseMode mode, DType dtype);

// To be applied one after another. There are none if the bits stay as they are.
std::vector<Primitive> cast_primitives(DType from, DType to);

// out[row] = x[row * length] op x[row * length + 1] op ..., for rows of at least this length.
inline constexpr int64_t kShortestReducedRow = 16;
using RowReduction = void (*)(const void* x, int64_t rows, int64_t length, void* out);

namespace simd {

// Each of these may have no function for its arguments.
Primitive arithmetic(ElemwiseMode mode, DType dtype);
Primitive transcendental(ElemwiseMode mode, DType dtype);
Primitive conversion(DType from, DType to);
RowReduction row_reduction(ElemwiseMode mode, DType dtype);

}  // namespace simd
}  // namespace graven::dnn::cpu
