#pragma once

#include <optional>
#include <span>

#include "dnn/loops/position.h"
#include "dnn/math/indexer.h"

namespace graven::dnn::loops {

// The axes of a nest. Those of `added` are reduced axes that the last result does not have.
struct Space {
  Shape extents;
  AxisSet added = 0;
};

// Writes the program of a nest over one space. An instruction that is there already is not added again.
//
// A space starts as one axis. Where a division would vanish if an axis were two, the builder asks for that
// better space, and its user starts again.
class Builder {
 public:
  explicit Builder(Space space);

  const Nest& nest() const { return nest_; }
  // Without the instructions that no store or check needs.
  Nest finish();
  const std::optional<Space>& better_space() const { return better_space_; }

  // The row-major position over some axes.
  Position position_over(AxisSet axes) const;
  AxisSet axes_of(const Position& position) const;
  // Whether it is made of axes alone, and takes each value below `count` once.
  bool enumerates(const Position& position, int64_t count) const;

  struct Division {
    Position quotient, remainder;
  };
  Division divide(const Position& position, int64_t divisor);
  Position offset_at(const Indexer& indexer, Position position);

  // A coordinate on an axis that consists of pieces.
  struct Cut {
    Value piece;
    std::vector<Position> within;  // For each piece, the coordinate in it. Only that of `piece` is in range.
  };
  Cut cut(const Position& coordinate, const Shape& lengths);
  Value guard(Value piece, size_t wanted, Value outer_guard);
  // positions[piece]
  Position choose(Value piece, std::vector<Position> positions);
  Position checked_index(Value element, int64_t extent, Value guard);

  Value index(const Position& position) { return affine(kNoValue, {&position, 1}); }
  Value affine(Value piece, std::span<const Position> rows);
  Value literal(double value, DType dtype);
  Value cast(Value value, DType dtype);
  Value compute(ElemwiseMode mode, std::vector<Value> operands, bool is_coarse = false);
  Value add(Instruction instruction);
  void store(size_t output, const Position& position, Value value);

  // Makes these the reduced axes. False if others are.
  bool reduce_over(AxisSet axes);
  void ask_for_reduced_axis(int64_t extent);
  Value reduce(ElemwiseMode mode, Value value);

 private:
  bool is_axis(Value value) const { return nest_[value].op == Op::Axis; }
  void ask_for_split(const Position& position, int64_t divisor);
  Position without_nested_sums(const Position& position) const;

  Space space_;
  Nest nest_;
  std::optional<Space> better_space_;
};

}  // namespace graven::dnn::loops
