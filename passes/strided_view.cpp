#include "passes/strided_view.h"

#include <algorithm>

#include "opr/layout.h"
#include "opr/movement.h"

namespace graven::passes {
namespace {

constexpr int kMaxDepth = 24;

std::optional<Dim> exact_quotient(Dim dividend, Dim divisor) {
  if (dividend == 0 || divisor == 0) return std::nullopt;
  const Dim quotient = floor_div(dividend, divisor);
  return quotient * divisor == dividend ? std::optional(quotient) : std::nullopt;
}

}  // namespace

StridedView::StridedView(Var source) : source_(source), axes_(source.rank()) {
  Dim stride = 1;
  for (size_t axis = source.rank(); axis-- > 0;) {
    const Dim extent = source.shape()[axis];
    if (extent != 1) axes_[axis] = {{extent, stride}};
    stride = stride * extent;
  }
}

StridedView::StridedView(const StridedView& other, std::vector<Runs> axes)
    : source_(other.source_), offset_(other.offset_), axes_(std::move(axes)) {}

StridedView StridedView::of(Var var) {
  return trace(var, true, kMaxDepth);
}

StridedView StridedView::of_whole(Var var) {
  return trace(var, false, kMaxDepth);
}

StridedView StridedView::trace(Var var, bool through_slices, int depth) {
  const Node& node = *var.node;
  const auto before = [&] { return trace(node.inputs[0], through_slices, depth - 1); };
  std::optional<StridedView> view;
  if (depth > 0) {
    if (const auto* param = node.as<opr::Transpose>()) view = before().transposed(param->permutation);
    if (node.is<opr::Reshape>()) view = before().reshaped(node.dims);
    if (node.is<opr::Slice>() && through_slices) view = before().sliced(node);
  }
  return view ? std::move(*view) : StridedView(var);
}

StridedView StridedView::transposed(const Axes& permutation) const {
  return {*this, permuted(axes_, permutation)};
}

StridedView::Runs StridedView::all_runs() const {
  Runs all;
  for (const Runs& axis : axes_) all.insert(all.end(), axis.begin(), axis.end());
  return all;
}

std::optional<StridedView> StridedView::reshaped(const Dims& shape) const {
  Runs left;
  for (const Run& run : all_runs()) {
    if (!left.empty() && left.back().stride == run.extent * run.stride) {
      left.back() = {left.back().extent * run.extent, run.stride};
    } else {
      left.push_back(run);
    }
  }
  StridedView result(*this, std::vector<Runs>(shape.size()));
  for (size_t axis = shape.size(); axis-- > 0;) {
    Runs& runs = result.axes_[axis];
    for (Dim wanted = shape[axis]; wanted != 1;) {
      if (left.empty()) return std::nullopt;
      const Run run = left.back();
      left.pop_back();
      if (const std::optional<Dim> rest = exact_quotient(wanted, run.extent)) {
        runs.insert(runs.begin(), run);
        wanted = *rest;
      } else if (const std::optional<Dim> outer = exact_quotient(run.extent, wanted)) {
        runs.insert(runs.begin(), {wanted, run.stride});
        left.push_back({*outer, run.stride * wanted});
        wanted = 1;
      } else {
        return std::nullopt;
      }
    }
  }
  return left.empty() ? std::optional(std::move(result)) : std::nullopt;
}

std::optional<StridedView> StridedView::sliced(const Node& slice) const {
  StridedView result = *this;
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    const Dim start = slice.dims[axis];
    const Dim size = slice.output().shape()[axis];
    const int64_t step = slice.as<opr::Slice>()->steps[axis];
    if (start == 0 && step == 1 && size == slice.inputs[0].shape()[axis]) continue;
    if (axes_[axis].size() != 1 || step != 1) return std::nullopt;
    const Dim stride = axes_[axis][0].stride;
    result.offset_ = result.offset_ + start * stride;
    result.axes_[axis] = size == 1 ? Runs() : Runs{{size, stride}};
  }
  return result;
}

Dims StridedView::factors_of(size_t axis) const {
  Dims factors;
  for (const Run& run : axes_[axis]) factors.push_back(run.extent);
  return factors;
}

bool StridedView::lies_at(Dim offset, const Dims& strides) const {
  return offset == offset_ && std::ranges::equal(axes_, strides, [](const Runs& runs, Dim stride) {
           return runs.empty() || (runs.size() == 1 && runs[0].stride == stride);
         });
}

bool StridedView::keeps_order() const {
  const Runs runs = all_runs();
  return std::ranges::adjacent_find(runs, [](const Run& outer, const Run& inner) {
           return !exact_quotient(outer.stride, inner.stride);
         }) == runs.end();
}

std::optional<StridedView::Permutation> StridedView::as_permutation() const {
  const Runs runs = all_runs();
  if (offset_ != 0 || runs.size() > kMaxRank) return std::nullopt;
  Permutation result{Dims(runs.size()), Axes(runs.size(), -1)};
  Dim stride = 1;
  for (auto position = std::ssize(runs); position-- > 0;) {
    const size_t found = std::ranges::find(runs, stride, &Run::stride) - runs.begin();
    if (found == runs.size() || result.order[found] >= 0) return std::nullopt;
    result.order[found] = position;
    result.shape[position] = runs[found].extent;
    stride = stride * runs[found].extent;
  }
  return stride == product(source_.shape()) ? std::optional(result) : std::nullopt;
}

}  // namespace graven::passes
