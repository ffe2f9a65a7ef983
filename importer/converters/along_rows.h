#pragma once

#include "importer/converter.h"
#include "opr/layout.h"

namespace graven::importer {

// The converter of Softmax and its kin. Before opset 13, everything from the axis on counts as one axis.
template <Var (*kAlongAxis)(Var, int64_t)>
Vars along_rows(NodeContext& node) {
  const Var x = node.input(0);
  if (node.opset() >= 13) return {kAlongAxis(x, node.integer("axis", -1))};
  const int64_t axis = normalize_axis(node.integer("axis", 1), x.rank());
  Dims rows(x.shape().begin(), x.shape().begin() + axis);
  rows.push_back(product(std::span(x.shape()).subspan(axis)));
  return {opr::reshape(kAlongAxis(opr::reshape(x, rows), -1), x.shape())};
}

}  // namespace graven::importer
