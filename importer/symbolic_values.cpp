// Exporters spell shape arithmetic as operators on tiny tensors. This evaluates such chains to expressions,
// so that they decide shapes and never run as kernels.
#include "importer/symbolic_values.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "dnn/geometry.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/reduce.h"

namespace graven::importer {
namespace {

constexpr int64_t kMostElements = 64;
// A chain of whole numbers is replaced link by link, so only a detour through floats is ever this long.
constexpr int kMostSteps = 24;

using Value = std::optional<Fraction>;
using Values = std::optional<std::vector<Fraction>>;

Dim truncating_div(Dim a, Dim b) {
  return floor_div(max(a, 0), b) - floor_div(max(-a, 0), b);
}

Dim times(Dim a, int64_t b) {
  return b == 1 ? a : a * b;
}

// Both numerators, over the product of the denominators.
struct Pair {
  Pair(const Fraction& x, const Fraction& y)
      : a(times(x.numerator, y.denominator)),
        b(times(y.numerator, x.denominator)),
        denominator((Dim(x.denominator) * y.denominator).value()) {}

  Dim a, b;
  int64_t denominator;
};

Value divide(const Pair& pair, DType dtype) {
  if (!is_float(dtype))
    return pair.b.lowest() >= 0 ? Value(Fraction{truncating_div(pair.a, pair.b)}) : std::nullopt;
  return pair.b.is_constant() && pair.b.value() > 0 ? Value({pair.a, pair.b.value()}) : std::nullopt;
}

Value on_truth_values(ElemwiseMode mode, Dim a, Dim b) {
  switch (mode) {
    case ElemwiseMode::And: return {{min(a, b)}};
    case ElemwiseMode::Or: return {{max(a, b)}};
    case ElemwiseMode::Not: return {{1 - a}};
    default: return std::nullopt;
  }
}

Value compute(ElemwiseMode mode, DType dtype, std::span<const Fraction> operands) {
  using enum ElemwiseMode;
  const Fraction& x = operands.front();
  if (mode == Where && x.numerator.is_constant()) return operands[x.numerator != 0 ? 1 : 2];
  const Pair pair(operands[mode == Where ? 1 : 0], operands.back());
  const auto& [a, b, denominator] = pair;
  switch (mode) {
    case Add: return {{a + b, denominator}};
    case Subtract: return {{a - b, denominator}};
    case Multiply: return {{x.numerator * operands[1].numerator, denominator}};
    case Divide: return divide(pair, dtype);
    case Min: return {{min(a, b), denominator}};
    case Max: return {{max(a, b), denominator}};
    case Modulo: return {{a - floor_div(a, b) * b, denominator}};
    case Remainder:
      return b.lowest() >= 0 ? Value({a - truncating_div(a, b) * b, denominator}) : std::nullopt;
    case Negate: return {{-x.numerator, x.denominator}};
    case Abs: return {{max(x.numerator, -x.numerator), x.denominator}};
    case Relu: return {{max(x.numerator, 0), x.denominator}};
    case Floor: return {{floor_div(x.numerator, x.denominator)}};
    case Ceil: return {{ceil_div(x.numerator, Dim(x.denominator))}};
    case Equal: return {{1 - is_less(a, b) - is_less(b, a)}};
    case Less: return {{is_less(a, b)}};
    case LessEqual: return {{1 - is_less(b, a)}};
    case Where: return {{b + x.numerator * (a - b), denominator}};
    default: return dtype == DType::Bool ? on_truth_values(mode, a, b) : std::nullopt;
  }
}

// Narrower types would wrap or round the values that extents take.
bool holds_extents(DType dtype) {
  return size_of(dtype) >= 4;
}

class Chain {
 public:
  explicit Chain(runtime::Evaluator& evaluator) : evaluator_(evaluator) {}

  Values values(Var var, int steps_left) {
    const Dim count = product(var.shape());
    if (steps_left == 0 || !to_shape(var.shape()) || count.value() > kMostElements) return std::nullopt;
    if (var.node->foldable) return of_constant(evaluator_.value_of(var));
    if (!holds_extents(var.dtype()) && var.dtype() != DType::Bool) return std::nullopt;
    if (!known_.contains(var.id())) known_[var.id()] = of_node(*var.node, steps_left - 1);
    return known_[var.id()];
  }

 private:
  using Inputs = std::vector<std::vector<Fraction>>;

  // Only floats such as 0.5, whose products with extents are not rounded.
  static Values of_constant(const Tensor& tensor) {
    std::vector<Fraction> result;
    for (int64_t i = 0; i < tensor.count(); ++i) {
      Value value = Fraction{load_element<int64_t>(tensor.data(), tensor.dtype(), i)};
      if (is_float(tensor.dtype()))
        value = as_fraction(load_element<double>(tensor.data(), tensor.dtype(), i));
      if (!value || !std::has_single_bit(static_cast<uint64_t>(value->denominator))) return std::nullopt;
      result.push_back(*value);
    }
    return result;
  }

  Values of_node(const Node& node, int steps_left) {
    if (node.is<opr::DimValues>()) return std::vector<Fraction>(node.dims.begin(), node.dims.end());
    Inputs inputs;
    for (Var input : node.inputs) {
      Values known = values(input, steps_left);
      if (!known) return std::nullopt;
      inputs.push_back(*std::move(known));
    }
    if (node.is<opr::Reshape>()) return inputs[0];
    if (node.is<opr::Cast>()) return of_cast(node.output().dtype(), inputs[0]);
    if (node.is<opr::Elemwise>()) return of_elemwise(node, inputs);
    if (node.is<opr::Reduce>()) return of_reduce(node, inputs[0]);
    if (node.is<opr::Concat>()) return of_movement(node, inputs, inputs.size());
    if (node.is<opr::Slice>() || node.is<opr::Transpose>() || node.is<opr::Broadcast>() ||
        node.is<opr::Gather>())
      return of_movement(node, inputs, 1);
    return std::nullopt;
  }

  static Values of_cast(DType dtype, std::vector<Fraction> values) {
    if (is_float(dtype)) return values;
    for (Fraction& value : values) {
      const Dim x = value.numerator;
      if (dtype == DType::Bool) {
        value = {is_less(x, 0) + is_less(0, x)};
      } else if (value.denominator > 1) {
        value = {truncating_div(x, value.denominator)};
      }
    }
    return values;
  }

  static Values of_elemwise(const Node& node, const Inputs& inputs) {
    const Shape shape = to_shape(node.output().shape()).value();
    std::vector<Fraction> result;
    for (int64_t position = 0; position < element_count(shape); ++position) {
      std::vector<Fraction> operands;
      for (Var input : node.inputs) {
        const dnn::Indexer at = dnn::broadcast_indexer(to_shape(input.shape()).value(), shape);
        operands.push_back(inputs[operands.size()][at(position)]);
      }
      const Value value = compute(node.as<opr::Elemwise>()->mode, node.output().dtype(), operands);
      if (!value) return std::nullopt;
      result.push_back(*value);
    }
    return result;
  }

  // Of all elements to one.
  static Values of_reduce(const Node& node, const std::vector<Fraction>& values) {
    using enum ElemwiseMode;
    constexpr ElemwiseMode kSteps[] = {Add, Add, Max, Min, Multiply};
    const schema::ReduceMode mode = node.as<opr::Reduce>()->mode;
    if (values.empty() || product(node.output().shape()) != 1 || mode == schema::ReduceMode::Mean ||
        mode > schema::ReduceMode::Product) {
      return std::nullopt;
    }
    Fraction total = values[0];
    for (const Fraction& value : std::span(values).subspan(1))
      total =
          compute(kSteps[static_cast<int>(mode)], node.output().dtype(), std::array{total, value}).value();
    return {{total}};
  }

  // The operator's own kernel moves the positions of the elements of its first `moved` inputs.
  Values of_movement(const Node& node, const Inputs& inputs, size_t moved) {
    if (!holds_extents(node.output().dtype()) || !to_shape(node.dims)) return std::nullopt;
    std::vector<Fraction> all;
    Tensors operands;
    for (Var input : std::span(node.inputs).first(moved)) {
      const std::vector<Fraction>& values = inputs[operands.size()];
      operands.push_back(Tensor::build({input.dtype(), to_shape(input.shape()).value()}, [&](void* data) {
        for (int64_t i = 0; i < std::ssize(values); ++i)
          store_element<int64_t>(data, input.dtype(), i, std::ssize(all) + i);
      }));
      all.insert(all.end(), values.begin(), values.end());
    }
    for (Var input : std::span(node.inputs).subspan(moved)) {
      if (!input.node->foldable) return std::nullopt;
      operands.push_back(evaluator_.value_of(input));
    }
    return permuted(all, evaluator_.run(node, operands)[0].to_vector<int64_t>());
  }

  runtime::Evaluator& evaluator_;
  std::map<size_t, Values> known_;
};

}  // namespace

Dim is_less(Dim a, Dim b) {
  if (provably_less(a, b)) return 1;
  return provably_at_most(b, a) ? 0 : min(max(b - a, 0), 1);
}

std::optional<Fraction> as_fraction(double value) {
  constexpr int64_t kLargestDenominator = 1024;
  if (!(std::fabs(value) <= kMaxElements)) return std::nullopt;
  for (int64_t denominator = 1; denominator <= kLargestDenominator; ++denominator) {
    const double numerator = std::round(value * static_cast<double>(denominator));
    const double quotient = numerator / static_cast<double>(denominator);
    if (quotient == value || (denominator > 1 && static_cast<float>(quotient) == value))
      return Fraction{static_cast<int64_t>(numerator), denominator};
  }
  return std::nullopt;
}

std::optional<Dims> symbolic_values(Var var, runtime::Evaluator& evaluator) {
  try {
    const Values values = Chain(evaluator).values(var, kMostSteps);
    if (!values) return std::nullopt;
    Dims dims;
    for (const auto& [numerator, denominator] : *values) {
      dims.push_back(denominator == 1 ? numerator : floor_div(numerator, denominator));
      if (times(dims.back(), denominator) != numerator) return std::nullopt;
    }
    return dims;
  } catch (const Error&) {
    // An expression overflowed or grew too complex. The kernels still compute the values.
    return std::nullopt;
  }
}

}  // namespace graven::importer
