#pragma once

#include "graph/graph.h"
#include "schema/selection.h"
#include "schema/tensor.h"

// Operators that order, select or accumulate elements.
namespace graven::opr {

// The first elements in sorted order, then their int64 indices. Its one dim says how many. Of equal elements
// the earlier comes first, and NaN is larger than any number.
struct TopK {
  using Param = schema::TopKParam;
  static constexpr std::string_view name = "TopK";
  static constexpr InputCounts input_counts{1};
  static TensorTypes infer(const Param& param, const Operands& in);
  static bool only_selects(const Param& /*param*/) { return true; }
};

// A running sum or product.
struct Cumulative {
  using Param = schema::CumulativeParam;
  static constexpr std::string_view name = "Cumulative";
  static constexpr InputCounts input_counts{1};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// The coordinates of the elements that are not 0, a row each, then their count. There is a row for every
// element; the unused ones are 0.
struct NonZero {
  using Param = schema::EmptyParam;
  static constexpr std::string_view name = "NonZero";
  static constexpr InputCounts input_counts{1};
  static TensorTypes infer(const Param& param, const Operands& in);
  static bool only_selects(const Param& /*param*/) { return true; }
};

// From (boxes, scores, limit, overlap threshold, score threshold): (N, B, 4), (N, classes, B) and three
// scalars. Gives (N, classes, its one dim): the boxes that are kept, best first, then -1.
struct NonMaxSuppression {
  using Param = schema::NonMaxSuppressionParam;
  static constexpr std::string_view name = "NonMaxSuppression";
  static constexpr InputCounts input_counts{5};
  static TensorTypes infer(const Param& param, const Operands& in);
};

using SelectionOperators = TypeList<TopK, Cumulative, NonZero, NonMaxSuppression>;

// Gives the values and the indices.
Vars top_k(Var x, Dim count, int64_t axis = -1, bool largest = true);

}  // namespace graven::opr
