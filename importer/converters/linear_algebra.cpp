#include "opr/linear_algebra.h"

#include "importer/converter.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"

namespace graven::importer {
namespace {

Vars det(NodeContext& node) {
  return {apply<opr::Determinant>({}, {node.input(0)})};
}

Vars grouped_matmul(NodeContext& node) {
  const Var w = node.input(1);
  const Var y =
      apply<opr::GroupedMatMul>({.transpose_b = node.flag("transB")}, {node.input(0), w, node.input(2)});
  if (!node.has_input(3)) return {y};
  opr::require_shape(node.input(3).type(), {w.shape()[0], y.shape()[2]}, "the bias");
  return {y + opr::gather(node.input(3), node.input(2))};
}

}  // namespace

Converters linear_algebra_converters() {
  return {{"Det", det}, {"GroupedMatMul", in_float32<grouped_matmul>}};
}

}  // namespace graven::importer
