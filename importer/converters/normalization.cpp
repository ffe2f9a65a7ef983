#include "opr/normalization.h"

#include "importer/converter.h"
#include "opr/layout.h"

namespace graven::importer {
namespace {

Vars batch_normalization(NodeContext& node) {
  require(!node.flag("training_mode"), "training mode is not supported");
  require(node.flag("spatial", true), "spatial=0 is not supported");
  node.ignore("momentum");
  return opr::batch_norm(node.inputs(), {.epsilon = node.real("epsilon", 1e-5F)});
}

// Before opset 13, everything from the axis on counts as one axis.
template <Var (*kSoftmax)(Var, int64_t)>
Vars softmax(NodeContext& node) {
  const Var x = node.input(0);
  if (node.opset() >= 13) return {kSoftmax(x, node.integer("axis", -1))};
  const int64_t axis = normalize_axis(node.integer("axis", 1), x.rank());
  Dims rows(x.shape().begin(), x.shape().begin() + axis);
  rows.push_back(product(std::span(x.shape()).subspan(axis)));
  return {opr::reshape(kSoftmax(opr::reshape(x, rows), -1), x.shape())};
}

}  // namespace

Converters normalization_converters() {
  return {
      {"BatchNormalization", batch_normalization},
      {"LogSoftmax", softmax<opr::log_softmax>},
      {"Softmax", softmax<opr::softmax>},
  };
}

}  // namespace graven::importer
