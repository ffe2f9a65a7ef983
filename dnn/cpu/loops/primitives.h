#pragma once

#include <array>
#include <span>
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

  // An operand that stays the same along a row is spread over a strip, which the row reads several times.
  static constexpr int64_t kLeastStripBytes = 512, kMostStripBytes = 2048;
  struct Operand {
    enum class Holds : uint8_t { AllElements, OnePerRow, Strip };

    const std::byte* data;
    int64_t size;
    Holds holds;
  };
  void on_rows(std::span<const Operand> operands, std::byte* out, int64_t rows, int64_t length) const;
};

// `dtype` is that of the last operand. Narrow floats have only the modes of Abilities::has_narrow_signs.
Primitive compute_primitive(ElemwiseMode mode, DType dtype);

// To be applied one after another. There are none if the bits stay as they are.
std::vector<Primitive> cast_primitives(DType from, DType to);

// What a reduction takes of each element.
enum class Term : uint8_t { Plain, Magnitude, Square, Widened /* From a byte to an int32. */ };

// Whether it repays a RowReduction.
constexpr bool is_long_row(int64_t length, int64_t size) {
  return length >= 16 && length * size >= 64;
}

// out[row] = term(x[row * stride]) op term(x[row * stride + 1]) op ...
struct ReducedRows {
  const void* x;
  int64_t rows, length, stride;
  void* out;
  const void* factors = nullptr;  // If given, a square is that of x times the factor of its row.
};

using RowReduction = void (*)(const ReducedRows& rows);

namespace simd {

// Each of these may have no function for its arguments.
Primitive arithmetic(ElemwiseMode mode, DType dtype);
Primitive magnitude_equals(DType dtype);  // |a| == b, on any floats.
Primitive transcendental(ElemwiseMode mode, DType dtype);
Primitive conversion(DType from, DType to);
RowReduction row_reduction(ElemwiseMode mode, DType dtype, Term term = Term::Plain);
// As int32, and null unless the terms are bytes. It takes them transposed: `length` dense rows of `rows`
// terms.
RowReduction column_sums(DType dtype);

// out[i] = first + i * step
void count_up(int64_t first, int64_t step, int64_t count, int64_t* out);

}  // namespace simd
}  // namespace graven::dnn::cpu
