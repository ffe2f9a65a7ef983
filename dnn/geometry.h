#pragma once

#include "base/window.h"
#include "dnn/algorithm.h"
#include "dnn/math/indexer.h"
#include "dnn/math/window.h"
#include "dnn/operators.h"
#include "dnn/range.h"
#include "schema/elemwise.h"

// Problems restated as the plain structs that kernels of every back end loop over.
namespace graven::dnn {

Indexer make_indexer(const Shape& extents, const Shape& strides, int64_t start = 0);
// From a position in `to`, the offset in a dense tensor of shape `from` that broadcasts to it.
Indexer broadcast_indexer(const Shape& from, const Shape& to);
Indexer transpose_indexer(const Shape& from, const Axes& permutation);

AxisSplit split_at(const Shape& shape, int64_t axis);

// The offset of an element is kept(position in the result) + reduced(position among those that it combines).
struct ReduceGeometry {
  Indexer kept, reduced;
};
ReduceGeometry reduce_geometry(const Shape& shape, const Axes& axes);

// For BatchNorm: over the axes of x where its statistics have extent 1.
ReduceGeometry statistics_geometry(const Shape& x, const Shape& statistics);

// x and y have the same format; `taps` has one entry per spatial axis.
WindowGeometry window_geometry(const Window& window, Format format, const Shape& x, const Shape& y,
                               const Shape& taps);
// For a param of type ConvolutionParam.
WindowGeometry convolution_geometry(const Param& param, const Shape& x, const Shape& w, const Shape& y);
// These three take a convolution in any direction.
Direction direction_of(const Problem& problem);
struct ConvolutionShapes {
  Shape x, w, y;
};
ConvolutionShapes convolution_shapes(const Problem& problem);
WindowGeometry convolution_geometry(const Problem& problem);
WindowGeometry pooling_geometry(const Problem& problem);

// Whether each output pixel reads just the input pixel at its own place.
// The taps of an output pixel that read the image and not its padding.
inline Range taps_inside(const WindowAxis& axis, int64_t pixel) {
  return {axis.taps_below(pixel, 0), axis.taps_below(pixel, axis.in)};
}
bool every_window_meets_image(const WindowGeometry& g);
// Whether an int can count the elements of the result, and those of the image with its padding.
bool fits_in_ints(const WindowGeometry& g);

struct MatrixStrides {
  int64_t row, column;
};

struct MatMulGeometry {
  int64_t batch, m, n, k;
  Indexer a_matrix, b_matrix;  // From a position in the batch, which matrix of the operand.
  MatrixStrides a, b;          // Of the operands as multiplied, after any transposition.
};
MatMulGeometry matmul_geometry(const Problem& problem);
// With one b for the whole batch, the matrices of a are the rows of a single GEMM.
MatMulGeometry with_batch_as_rows(MatMulGeometry g);

// Of an Elemwise, as one instruction, or of a FusedElemwise.
std::vector<schema::Instruction> elemwise_program(const Problem& problem);
// The dtypes of the inputs, then of each instruction's result.
std::vector<DType> program_dtypes(const Problem& problem);

}  // namespace graven::dnn
