#pragma once

#include <cstdint>
#include <vector>

#include "base/elemwise_modes.h"
#include "base/shape.h"

// A fused loop as any back end sees it: an iteration space, and a typed scalar program for each of its
// points.
namespace graven::dnn::loops {

// The result of an instruction, by its place in the program.
using Value = int;
inline constexpr Value kNoValue = -1;

// A bit for each axis of a nest.
using AxisSet = uint32_t;
inline constexpr size_t kMostAxes = 16;

constexpr bool contains(AxisSet axes, size_t axis) {
  return (axes >> axis & 1) != 0;
}

enum class Op : uint8_t {
  // These give an index.
  Axis,       // The coordinate on an axis. They open the program, in the order of the axes.
  Affine,     // numbers[0] + numbers[1] * operands[0] + ... With a piece, `numbers` has such a row for each.
  Quotient,   // operands[0] / numbers[0]
  Remainder,  // operands[0] % numbers[0]
  Piece,      // How many of the numbers operands[0] has reached.
  Guard,      // 1 if the piece is numbers[0], else 0.
  Index,      // operands[0], an int64 that may count from the end. Beyond numbers[0] it fails the run.
  // These give an element of the instruction's dtype.
  Load,      // Element operands[0] of input numbers[0] of the Call. With a piece, of input numbers[piece].
  Literal,   // `literal`
  Compute,   // `mode` of the operands, which are narrow floats only by Abilities::has_narrow_signs.
  Cast,      // Of operands[0], which may be an index.
  Quantize,  // operands[0] from float32 to bytes or back, by a float32 scale and an int32 zero point.
  Choose,    // operands[piece]
  Reduce,    // operands[0] over the reduced axes, by `mode`: Add, Multiply, Max or Min.
};

struct Instruction {
  Op op;
  DType dtype = DType::Int64;
  std::vector<Value> operands;
  Shape numbers;
  Value piece = kNoValue;
  // Where it is 0, a Guard, an Index or a Load gives 0 and does nothing. Other indices may be anything there.
  Value guard = kNoValue;
  ElemwiseMode mode = {};
  bool is_coarse = false;  // Its result ends in a narrow float, so an error of 1e-5 does not show.
  double literal = 0;
  AxisSet axes = 0;  // Those that it depends on.

  bool is_index() const { return op < Op::Load; }
  // The operands, the piece and the guard.
  std::vector<Value> dependencies() const;
  auto operator<=>(const Instruction&) const = default;
};

// Element `offset` of an output of the Call. Each element is stored once: at every point of the nest, or, if
// the offset depends on no reduced axis, for every line.
struct Store {
  size_t output;
  Value offset, value;

  auto operator<=>(const Store&) const = default;
};

// A line is the points that differ only on reduced axes.
struct Nest {
  Shape extents;  // At least one, and all positive.
  AxisSet reduced = 0;
  std::vector<Instruction> program;
  std::vector<Store> stores;

  const Instruction& operator[](Value value) const { return program[value]; }
  // Those of an extent above 1.
  AxisSet long_axes() const;
  int64_t count_over(AxisSet axes) const;
  int64_t count() const { return count_over(~AxisSet{}); }
  int64_t line_length() const { return count_over(reduced); }
  int64_t line_count() const { return count_over(~reduced); }
  // How far an index usually moves for one step along an axis.
  int64_t stride_of(Value index, size_t axis) const;
  auto operator<=>(const Nest&) const = default;
};

}  // namespace graven::dnn::loops
