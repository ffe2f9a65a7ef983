#include "importer/converter.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/normalization.h"
#include "opr/reduce.h"

namespace graven::importer {
namespace {

enum class Reduction { Mean, Sum, None };

// A mean divides by the sum of the weights of the targets.
Var negative_log_likelihood(NodeContext& node, Var log_probabilities) {
  Var target = node.input(1);
  const std::optional<int64_t> ignored_class = node.attribute<int64_t>("ignore_index");
  Var ignored;
  if (ignored_class) {
    ignored = opr::elemwise(ElemwiseMode::Equal, {target, static_cast<double>(*ignored_class)});
    target = opr::where(ignored, 0.0, target);
  }
  const auto masked = [&](Var x) { return ignored ? opr::where(ignored, 0.0, x) : x; };
  const Var weights = node.has_input(2)
                          ? opr::gather(node.input(2), target)
                          : opr::broadcast_to(opr::scalar_like(log_probabilities, 1), target.shape());
  const Var picked =
      opr::squeeze(opr::gather_elements(log_probabilities, opr::unsqueeze(target, {1}), 1), {1});
  const Var losses = masked(-picked * weights);
  using enum Reduction;
  const auto reduction = node.choice<Reduction>("reduction", {{"mean", Mean}, {"sum", Sum}, {"none", None}});
  if (reduction == None) return losses;
  const Axes all = all_axes(losses.rank());
  return reduction == Sum ? opr::sum(losses, all) : opr::sum(losses, all) / opr::sum(masked(weights), all);
}

Vars likelihood_loss(NodeContext& node) {
  return {negative_log_likelihood(node, node.input(0))};
}

Vars cross_entropy_loss(NodeContext& node) {
  const Var log_probabilities = opr::log_softmax(node.input(0), 1);
  return {negative_log_likelihood(node, log_probabilities), log_probabilities};
}

}  // namespace

Converters loss_converters() {
  return {{"NegativeLogLikelihoodLoss", in_float32<likelihood_loss>},
          {"SoftmaxCrossEntropyLoss", in_float32<cross_entropy_loss>}};
}

}  // namespace graven::importer
