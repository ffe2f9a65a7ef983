#include "importer/converters/linear.h"

#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"

namespace graven::importer {
namespace {

Var scaled(Var x, double factor) {
  return factor == 1 ? x : x * factor;
}

Vars gemm(NodeContext& node) {
  opr::require_rank(node.input(0).type(), 2, 2, "A");
  opr::require_rank(node.input(1).type(), 2, 2, "B");
  const opr::MatMul::Param param{.transpose_a = node.flag("transA"), .transpose_b = node.flag("transB")};
  const Var y = scaled(opr::matmul(node.input(0), node.input(1), param), node.real("alpha", 1));
  const double beta = node.real("beta", 1);
  return {node.has_input(2) && beta != 0 ? y + scaled(node.input(2), beta) : y};
}

Vars matmul(NodeContext& node) {
  return {product_of_matrices_or_vectors(node.input(0), node.input(1),
                                         [](Var a, Var b) { return opr::matmul(a, b); })};
}

}  // namespace

Var product_of_matrices_or_vectors(Var a, Var b, FunctionRef<Var(Var a, Var b)> multiply) {
  Var y = multiply(a.rank() == 1 ? opr::unsqueeze(a, {0}) : a, b.rank() == 1 ? opr::unsqueeze(b, {1}) : b);
  if (a.rank() == 1) y = opr::squeeze(y, {-2});
  return b.rank() == 1 ? opr::squeeze(y, {-1}) : y;
}

Converters linear_converters() {
  return {{"Gemm", gemm}, {"MatMul", matmul}};
}

}  // namespace graven::importer
