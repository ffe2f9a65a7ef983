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

// A vector is one row, whatever transA says.
Vars gemm_in_steps(NodeContext& node) {
  const Var a = node.input(0);
  const opr::MatMul::Param param{.transpose_a = node.flag("transA") && a.rank() > 1,
                                 .transpose_b = node.flag("transB")};
  const double alpha = node.real("alpha", 1);
  const double beta = node.real("beta", 1);
  const Var c = node.has_input(2) && beta != 0 ? scaled(node.input(2), beta) : Var();
  // In one step, the product cannot overflow before C is added.
  const bool takes_c = c && is_narrow_float(a.dtype());
  const Var product = product_of_matrices_or_vectors(a, node.input(1), [&](Var left, Var right) {
    return takes_c ? apply<opr::MatMul>(param, {left, right, c}) : opr::matmul(left, right, param);
  });
  const Var y = scaled(product, alpha);
  return {c && !takes_c ? y + c : y};
}

Vars gemm(NodeContext& node) {
  const bool takes_any_rank = node.opset() >= 29;
  opr::require_rank(node.input(0).type(), takes_any_rank ? 1 : 2, takes_any_rank ? kMaxRank : 2, "A");
  opr::require_rank(node.input(1).type(), 2, 2, "B");
  const double beta = node.has_input(2) ? node.real("beta", 1) : 0;
  const bool has_factors = node.real("alpha", 1) != 1 || (beta != 0 && beta != 1);
  return has_factors ? in_float32<gemm_in_steps>(node) : gemm_in_steps(node);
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
