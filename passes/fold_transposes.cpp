#include <algorithm>

#include "graph/rewriter.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "passes/linear_node.h"
#include "passes/passes.h"
#include "passes/readers.h"
#include "passes/strided_view.h"
#include "passes/transposes.h"

namespace graven::passes {
namespace {

// Whether nothing but a transpose reads the variable, perhaps after reshapes.
bool ends_in_transpose(const Rewriter& rewriter, Var var) {
  while (rewriter.use_count(var) == 1 && !rewriter.readers(var).empty()) {
    const Node& reader = *rewriter.readers(var)[0];
    if (!reader.is<opr::Reshape>()) return reader.is<opr::Transpose>();
    var = reader.output();
  }
  return false;
}

// Multiplies the rows in the order in which they are stored, and reorders the results.
Var multiply_first(const Node& matmul) {
  const Var rows = matmul.inputs[0];
  const StridedView view = StridedView::of_whole(rows);
  const auto permutation = view.as_permutation();
  if (!permutation || std::ranges::is_sorted(permutation->order)) return {};
  const auto& [shape, order] = *permutation;
  if (order.back() + 1 != order.size() || shape.back() != rows.shape().back()) return {};
  const Var products = on_rows(matmul, merged_reshape(view.source(), shape));
  return opr::reshape(opr::transpose(products, order), matmul.output().shape());
}

// Whether an odd number were taken. After `nhwc`, two in a row may not have cancelled yet.
bool take_transpositions(Var& operand) {
  const auto* param = operand.node->as<opr::Transpose>();
  if (param == nullptr || param->permutation != matrix_transposition(operand.rank())) return false;
  operand = operand.node->inputs[0];
  return !take_transpositions(operand);
}

// A transpose that slices divide, as into q, k and v, is left to each part, where it may meet another. It
// must move whole rows, or each part would read all of the input.
Var slice_first(const Rewriter& rewriter, const Node& slice, Var whole) {
  const auto* transpose = whole.node->as<opr::Transpose>();
  if (transpose == nullptr || transpose->permutation.back() + 1 != whole.rank()) return {};
  const auto is_slice = [](const Node* reader) { return reader->is<opr::Slice>(); };
  if (!is_read_only_by(rewriter, slice.inputs[0], is_slice)) return {};
  opr::Slice::Param param = *slice.as<opr::Slice>();
  Dims dims = slice.dims;
  opr::Slice::permute_axes(param, dims, inverse_permutation(transpose->permutation));
  return opr::transpose(apply<opr::Slice>(param, whole.node->inputs, dims), transpose->permutation);
}

}  // namespace

GraphPtr fold_transposes(const Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, const Node& node, Vars inputs) -> Replacement {
    if (node.is<opr::Slice>()) return slice_first(rewriter, node, inputs[0]);
    if (!node.is<opr::MatMul>()) return {};
    opr::MatMul::Param param = *node.as<opr::MatMul>();
    param.transpose_a = param.transpose_a != take_transpositions(inputs[0]);
    param.transpose_b = param.transpose_b != take_transpositions(inputs[1]);
    const Var product = apply<opr::MatMul>(param, inputs);
    const bool sinks = is_row_wise(*product.node) && ends_in_transpose(rewriter, node.output());
    const Var sunk = sinks ? multiply_first(*product.node) : Var();
    return sunk ? sunk : product;
  });
}

}  // namespace graven::passes
