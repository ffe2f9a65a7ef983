#pragma once

#include "dnn/cpu/loops/box.h"
#include "dnn/loops/nest.h"
#include "dnn/range.h"

namespace graven::dnn::cpu {

// A bit for each axis of a box.
using BoxAxes = uint32_t;

// How a nest is cut into tiles: boxes whose values fit the first-level cache, and within which every address
// moves by strides alone.
class Tiling {
 public:
  static constexpr int kOutsideBox = -1;

  struct Axis {
    size_t of_nest;
    int64_t extent;
    int64_t step = 1;  // The most that a tile takes of it.
    int in_box = kOutsideBox;
    // Where each tile starts, and the last ends, if it has pieces. Otherwise they start at multiples of the
    // step.
    Shape bounds;

    int64_t tiles() const { return bounds.empty() ? ceil_div(extent, step) : std::ssize(bounds) - 1; }
    Range range_of(int64_t tile) const;
  };

  explicit Tiling(const loops::Nest& nest);

  // The axes of extents above 1, each list from the innermost outwards.
  const std::vector<Axis>& kept() const { return kept_; }
  const std::vector<Axis>& reduced() const { return reduced_; }
  // A group is the tiles that differ only on reduced axes.
  int64_t groups() const;
  int64_t tiles_per_group() const;

  int box_axis_of(size_t nest_axis) const { return box_axes_[nest_axis]; }
  BoxAxes in_box(loops::AxisSet axes) const;
  // Of the largest tile, over some of its axes.
  int64_t points(BoxAxes axes = ~BoxAxes{}) const;
  // In memory. There is none if the nest is a single point.
  const Axis& innermost() const { return (reduces_innermost_ ? reduced_ : kept_).front(); }

 private:
  std::vector<Axis> kept_, reduced_;
  std::array<int, loops::kMostAxes> box_axes_;
  PerAxis largest_{1, 1, 1, 1};
  bool reduces_innermost_ = false;
};

}  // namespace graven::dnn::cpu
