#pragma once

#include <optional>

#include "dnn/fusion.h"
#include "dnn/loops/nest.h"

namespace graven::dnn::cuda {

// How a value differs between the lanes of a vector.
enum class Variation : uint8_t {
  None,
  Consecutive,  // An index that counts up by 1 from a multiple of the lanes.
  Any,
};

// The part of a schedule that is compiled in. A thread works on `turns` vectors at once, so that their loads
// overlap. Without reduced axes those are all that it has.
struct ThreadLayout {
  static constexpr int kMostThreads = 512;

  size_t vector_axis = 0;
  int lanes = 1, turns = 1;
  std::vector<Variation> variations;  // By value.
  // Along which memory is contiguous for a large tensor that the vector axis crosses.
  std::optional<size_t> cross_axis;
  size_t run_axis = 0, turn_axis = 0;  // Without reduced axes.
  // A line does not fit in registers, so each reduction is a pass that computes its values anew.
  bool streams = false;
  bool has_short_indices = true;
  std::vector<bool> is_constant;  // By input of the Call.

  auto operator<=>(const ThreadLayout&) const = default;
};

// How the points of a nest are dealt to threads.
struct Schedule : ThreadLayout {
  int threads = 0;
  int64_t blocks = 0;
  // With a cross axis: the steps of the run axis that neighbouring threads take before they go along that.
  int64_t run = 1;
  int group_size = 1, group_spacing = 1;  // See LineGroup.
  // Few long lines are cut into parts, each for a block. Each pass is then a launch of its own, and leaves
  // its results in the workspace.
  int64_t parts = 1, part_length = 0;
  int launches = 1;
  int64_t workspace_bytes = 0;

  // The extent of an axis in vectors.
  int64_t steps_along(const loops::Nest& nest, size_t axis) const {
    return nest.extents[axis] / (axis == vector_axis ? lanes : 1);
  }
  // The same, but with all turns of a thread as one.
  int64_t shares_of(const loops::Nest& nest, size_t axis) const {
    return ceil_div(steps_along(nest, axis), nest.reduced == 0 && axis == turn_axis ? turns : 1);
  }
  int64_t steps_over(const loops::Nest& nest, loops::AxisSet axes) const {
    return nest.count_over(axes) / (loops::contains(axes, vector_axis) ? lanes : 1);
  }
};

struct ScheduledNest {
  loops::Nest nest;
  Schedule schedule;
};

// A sum, and a later sum of the squared distances of the same values from their mean, as in a norm.
struct Variance {
  loops::Value sum, mean, squares;
};

// Where a line does not fit in registers, one pass computes both sums.
std::optional<Variance> variance_of(const loops::Nest& nest);

// Empty if no nest computes the fusion, or if its parts would be faster apart.
std::optional<ScheduledNest> schedule_fusion(const Fusion& fusion, int multiprocessors);

}  // namespace graven::dnn::cuda
