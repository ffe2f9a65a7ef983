// Operands are contracted from left to right, each pair as one MatMul.
#include <algorithm>

#include "importer/converter.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/reduce.h"

namespace graven::importer {
namespace {

// The axes of an ellipsis have the labels up to this one, counted back from it. They sort before all letters.
constexpr char kLastUnnamed = '@';

struct Operand {
  Var var;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
  int64_t axis(char label) const { return static_cast<int64_t>(labels.find(label)); }

  Dims extents(std::string_view wanted) const {
    Dims result;
    for (char label : wanted) result.push_back(has(label) ? var.shape()[axis(label)] : 1);
    return result;
  }

  // A label that it lacks becomes an axis of extent 1.
  Var arranged(std::string_view order) const {
    Axes permutation;
    for (char label : order) {
      if (has(label)) permutation.push_back(axis(label));
    }
    return opr::reshape(opr::transpose(var, permutation), extents(order));
  }
};

std::string expand_ellipsis(std::string term, size_t unnamed) {
  const size_t dots = term.find("...");
  if (dots != std::string::npos) term.erase(dots, 3);
  require(std::ranges::all_of(term, [](unsigned char label) { return std::isalpha(label) != 0; }),
          "the term '{}' is not valid", term);
  for (size_t i = 0; dots != std::string::npos && i < unnamed; ++i)
    term.insert(dots, 1, static_cast<char>(kLastUnnamed - i));
  return term;
}

// With the two axes last and taken as one, the diagonal is a slice.
Operand take_diagonals(Operand x) {
  for (size_t second = 1; second < x.labels.size(); ++second) {
    const int64_t first = x.axis(x.labels[second]);
    if (first == second) continue;
    const Dim extent = x.var.shape()[first];
    require(may_equal(extent, x.var.shape()[second]), "a repeated label has two extents in {}", x.var.type());
    Axes order = all_axes(x.labels.size());
    std::erase_if(order, [&](int64_t axis) { return axis == first || axis == second; });
    order.push_back(first);
    Dims shape = permuted(x.var.shape(), order);
    shape.back() = extent * extent;
    const std::vector<char> labels = permuted(std::vector(x.labels.begin(), x.labels.end()), order);
    order.push_back(static_cast<int64_t>(second));
    const Var flat = opr::reshape(opr::transpose(x.var, order), shape);
    x = {opr::slice_axis(flat, -1, 0, extent, extent.value() + 1), {labels.begin(), labels.end()}};
    second = 0;
  }
  return x;
}

Operand sum_unneeded(const Operand& x, std::string_view needed) {
  Axes axes;
  std::string kept;
  for (char label : x.labels)
    needed.find(label) == std::string::npos ? axes.push_back(x.axis(label)) : kept.push_back(label);
  return {axes.empty() ? x.var : opr::sum(x.var, axes), kept};
}

Operand contract(Operand a, Operand b, const std::string& needed) {
  a = sum_unneeded(a, needed + b.labels);
  b = sum_unneeded(b, needed + a.labels);
  std::string batch, rows, depth, columns;
  for (char label : a.labels)
    (!b.has(label) ? rows : needed.find(label) == std::string::npos ? depth : batch) += label;
  std::ranges::copy_if(b.labels, std::back_inserter(columns), [&](char label) { return !a.has(label); });
  const std::string labels = batch + rows + columns;
  if (depth.empty()) return {a.arranged(labels) * b.arranged(labels), labels};

  const Dims summed = opr::broadcast(a.extents(depth), b.extents(depth));
  const auto matrices = [&](const Operand& x, const std::string& own) {
    Dims shape = x.extents(batch + own);
    shape.insert(shape.end(), summed.begin(), summed.end());
    const Var full = opr::broadcast_to(x.arranged(batch + own + depth), shape);
    shape.resize(batch.size());
    shape.insert(shape.end(), {product(x.extents(own)), product(summed)});
    return opr::reshape(full, shape);
  };
  const Var y = opr::matmul(matrices(a, rows), matrices(b, columns), {.transpose_b = true});
  Dims shape(y.shape().begin(), y.shape().end() - 2);
  for (const Dims& more : {a.extents(rows), b.extents(columns)})
    shape.insert(shape.end(), more.begin(), more.end());
  return {opr::reshape(y, shape), labels};
}

// The ellipsis, then the letters that appear once, in order.
std::string implied_output(std::string terms) {
  std::ranges::sort(terms);
  std::string output = "...";
  std::ranges::copy_if(terms, std::back_inserter(output), [&](char label) {
    return label > kLastUnnamed && std::ranges::count(terms, label) == 1;
  });
  return output;
}

// Whether a sum or a product is computed before the last one.
bool has_partial_results(const std::vector<Operand>& operands, std::string_view output) {
  if (operands.size() != 2) return operands.size() > 2;
  return std::ranges::any_of(operands[0].labels + operands[1].labels, [&](char label) {
    return operands[0].has(label) != operands[1].has(label) && output.find(label) == std::string_view::npos;
  });
}

Vars einsum(NodeContext& node) {
  auto equation = node.required<std::string>("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string terms = equation.substr(0, arrow);
  require(std::ranges::count(terms, ',') + 1 == std::ssize(node.inputs()), "'{}' does not have {} operands",
          equation, node.inputs().size());

  std::vector<Operand> operands;
  size_t unnamed = 0;
  size_t start = 0;
  for (Var input : node.inputs()) {
    const std::string term = terms.substr(start, terms.find(',', start) - start);
    start += term.size() + 1;
    const size_t spare = input.rank() - std::min(input.rank(), expand_ellipsis(term, 0).size());
    const std::string labels = expand_ellipsis(term, spare);
    require(labels.size() == input.rank(), "the term '{}' does not fit {}", term, input.type());
    unnamed = std::max(unnamed, spare);
    operands.push_back(take_diagonals({input, labels}));
  }
  const std::string output = expand_ellipsis(
      arrow == std::string::npos ? implied_output(terms) : equation.substr(arrow + 2), unnamed);

  if (has_partial_results(operands, output)) {
    for (Operand& operand : operands) operand.var = float16_to_float32(operand.var);
  }
  Operand total = operands[0];
  for (size_t next = 1; next < operands.size(); ++next) {
    std::string needed = output;
    for (const Operand& later : std::span(operands).subspan(next + 1)) needed += later.labels;
    total = contract(total, operands[next], needed);
  }
  total = sum_unneeded(total, output);
  require(std::ranges::is_permutation(total.labels, output),
          "the output of '{}' has an unknown or repeated label", equation);
  return {opr::cast(total.arranged(output), node.input(0).dtype())};
}

}  // namespace

Converters einsum_converters() {
  return {{"Einsum", einsum}};
}

}  // namespace graven::importer
