#pragma once

#include <optional>

#include "graph/graph.h"

namespace graven::passes {

// Where the elements of a variable lie in an earlier one, seen through reshapes, transposes and slices.
class StridedView {
 public:
  // The source, reshaped to `shape` and transposed by `order`, has the elements of the view in their order.
  struct Permutation {
    Dims shape;
    Axes order;
  };

  // Looks back as far as the result can be proved.
  static StridedView of(Var var);
  // Likewise, but not beyond a slice.
  static StridedView of_whole(Var var);

  Var source() const { return source_; }

  // The extents of the separately stored axes that were merged into this one.
  Dims factors_of(size_t axis) const;
  // Whether it steps through the source by these strides, from this offset.
  bool lies_at(Dim offset, const Dims& strides) const;
  // Whether no axis is stored outside an earlier one.
  bool keeps_order() const;
  // Empty unless it shows each element of the source once.
  std::optional<Permutation> as_permutation() const;

 private:
  struct Run {
    Dim extent, stride;
    bool operator==(const Run&) const = default;
  };
  using Runs = std::vector<Run>;

  explicit StridedView(Var source);
  StridedView(const StridedView& other, std::vector<Runs> axes);
  static StridedView trace(Var var, bool through_slices, int depth);
  Runs all_runs() const;
  StridedView transposed(const Axes& permutation) const;
  std::optional<StridedView> reshaped(const Dims& shape) const;
  std::optional<StridedView> sliced(const Node& slice) const;

  Var source_;
  Dim offset_;
  std::vector<Runs> axes_;  // An axis is the product of its runs, the outermost first. Extent 1 has none.
};

}  // namespace graven::passes
