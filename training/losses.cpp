#include "training/losses.h"

#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/normalization.h"
#include "opr/reduce.h"
#include "opr/shape_check.h"

namespace graven::training {
namespace {

using enum ElemwiseMode;

Var mean_of_all(Var x) {
  return opr::mean(x, all_axes(x.rank()));
}

// Broadcasting would quietly pair every prediction with every target.
Var with_shape(Var given, const Dims& shape, std::string_view what) {
  opr::require_shape(given.type(), shape, what);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    opr::require_equal(given.graph(), given.shape()[axis], shape[axis],
                       fmt::format("{} are {}, but must be {}", what, given.shape(), shape));
  }
  return opr::reshape(given, shape);
}

Var targets_for(Var predictions, Var targets) {
  opr::require_float(predictions.type(), "the prediction");
  return opr::cast(with_shape(targets, predictions.shape(), "the targets"), predictions.dtype());
}

Var losses_of_rows(Var logits, Var labels, double smoothing) {
  // Gathering would count a negative label from the end; this moves it out of range.
  const Var classes = opr::dim_values(logits.graph(), {logits.shape().back()}, {});
  const Var checked = opr::where(opr::elemwise(Less, {labels, 0.0}), labels - classes, labels);
  const Var log_chances = opr::log_softmax(logits);
  const Var picked = opr::squeeze(opr::gather_elements(log_chances, opr::unsqueeze(checked, {-1}), -1), {-1});
  return smoothing == 0
             ? -picked
             : picked * (smoothing - 1) - opr::mean(log_chances, {std::ssize(labels.shape())}) * smoothing;
}

}  // namespace

Var cross_entropy(Var logits, Var labels, const CrossEntropy& options) {
  opr::require_rank(logits.type(), 1, kMaxRank, "the logits");
  require(is_integer(labels.dtype()), "the labels are {}, but must be integers", labels.dtype());
  require(options.label_smoothing >= 0 && options.label_smoothing <= 1,
          "the label smoothing is {}, but must be 0 to 1", options.label_smoothing);
  labels = opr::cast(with_shape(labels, {logits.shape().begin(), logits.shape().end() - 1}, "the labels"),
                     DType::Int64);
  if (!options.ignored_label) return mean_of_all(losses_of_rows(logits, labels, options.label_smoothing));

  const Var is_ignored = opr::elemwise(Equal, {labels, static_cast<double>(*options.ignored_label)});
  const Var losses = losses_of_rows(logits, opr::where(is_ignored, 0.0, labels), options.label_smoothing);
  const Axes rows = all_axes(labels.rank());
  const DType wide = accumulator_of(logits.dtype());
  const Var count = opr::sum(opr::cast(opr::elemwise(Not, {is_ignored}), wide), rows);
  const Var total = opr::sum(opr::cast(opr::where(is_ignored, 0.0, losses), wide), rows);
  return opr::cast(total / opr::elemwise(Max, {count, 1.0}), logits.dtype());
}

// Both terms are positive, so a confident and right prediction keeps its small loss.
Var binary_cross_entropy(Var logits, Var targets) {
  targets = targets_for(logits, targets);
  return mean_of_all(targets * opr::elemwise(Softplus, {-logits}) +
                     (1 - targets) * opr::elemwise(Softplus, {logits}));
}

Var mean_squared_error(Var predictions, Var targets) {
  const Var error = predictions - targets_for(predictions, targets);
  return mean_of_all(error * error);
}

}  // namespace graven::training
