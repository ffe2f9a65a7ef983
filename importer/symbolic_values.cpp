// Exporters spell shape arithmetic as operators on tiny tensors. This evaluates such chains to expressions,
// so that they decide shapes and never run as kernels.
#include "importer/symbolic_values.h"

#include <algorithm>

#include "dnn/geometry.h"
#include "importer/exact_extents.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/reduce.h"
#include "opr/shape_check.h"

namespace graven::importer {
namespace {

constexpr int64_t kMostElements = 64;
// A chain of integers is replaced link by link, so only a detour through floats is ever this long.
constexpr int kMostSteps = 48;

// An element of a float tensor is the term of a RealDim.
using Value = std::optional<Dim>;
using Values = std::optional<Dims>;

Dim truncating_div(Dim a, Dim b) {
  return floor_div(max(a, 0), b) - floor_div(max(-a, 0), b);
}

Value on_truth_values(ElemwiseMode mode, Dim a, Dim b) {
  switch (mode) {
    case ElemwiseMode::And: return min(a, b);
    case ElemwiseMode::Or: return max(a, b);
    case ElemwiseMode::Xor: return max(a, b) - min(a, b);
    case ElemwiseMode::Not: return 1 - a;
    default: return std::nullopt;
  }
}

Value on_integers(ElemwiseMode mode, DType dtype, Dim a, Dim b) {
  using enum ElemwiseMode;
  switch (mode) {
    case Add: return a + b;
    case Subtract: return a - b;
    case Multiply: return a * b;
    case Divide: return b.lowest() >= 0 ? Value(truncating_div(a, b)) : std::nullopt;
    case Min: return min(a, b);
    case Max: return max(a, b);
    case Modulo: return a - floor_div(a, b) * b;
    case Remainder: return b.lowest() >= 0 ? Value(a - truncating_div(a, b) * b) : std::nullopt;
    case Negate: return -a;
    case Abs: return max(a, -a);
    case Relu: return max(a, 0);
    case Sign: return min(max(a, -1), 1);
    case Equal: return 1 - is_less(a, b) - is_less(b, a);
    case Less: return is_less(a, b);
    case LessEqual: return 1 - is_less(b, a);
    default: return dtype == DType::Bool ? on_truth_values(mode, a, b) : std::nullopt;
  }
}

// Before it is rounded to `dtype`.
std::optional<RealDim> on_reals(ElemwiseMode mode, DType dtype, RealDim a, RealDim b) {
  using enum ElemwiseMode;
  switch (mode) {
    case Add: return a + b;
    case Subtract: return a - b;
    case Multiply: return a * b;
    case Divide: return a / b;
    case Reciprocal: return 1 / a;
    case Min: return min(a, b);
    case Max: return max(a, b);
    case Negate: return -a;
    case Abs: return max(a, -a);
    case Relu: return max(a, 0);
    case Floor: return floor(a);
    case Ceil: return ceil(a);
    case Round: return round(a);
    case Sqrt: return sqrt(a);
    case Power:
      if (b.constant() == 2) return a * a;
      return b.constant() == 0.5 ? std::optional(sqrt(a)) : std::nullopt;
    case Modulo:
    case Remainder: {
      // float64 must hold the multiple of b exactly.
      if (!b.is_bounded() || (dtype == DType::Float64 && !is_whole(b))) return std::nullopt;
      const RealDim quotient = a / b;
      const RealDim upwards = mode == Remainder ? ceil(min(quotient, 0)) : floor(min(quotient, 0));
      return a - (floor(max(quotient, 0)) + upwards) * b;
    }
    default: return std::nullopt;
  }
}

// -1, 0 or 1, as a is below, at or above b. Empty if either may be NaN.
Value compare(RealDim a, RealDim b) {
  if (!a.is_bounded() || !b.is_bounded()) return std::nullopt;
  const RealDim difference = min(max(a - b, -1), 1);
  return floor(min(difference, 0)).to_integer() + ceil(max(difference, 0)).to_integer();
}

Value select(DType dtype, Dim condition, Dim a, Dim b) {
  if (condition.is_constant()) return condition != 0 ? a : b;
  if (!is_float(dtype)) return b + condition * (a - b);
  const RealDim x = RealDim::from_term(a);
  const RealDim y = RealDim::from_term(b);
  if (!x.is_bounded() || !y.is_bounded()) return std::nullopt;
  return (RealDim::from_integer(condition) * x + RealDim::from_integer(1 - condition) * y).term();
}

// `dtype` is that of the last operand.
Value compute(ElemwiseMode mode, DType dtype, const Dims& operands) {
  if (mode == ElemwiseMode::Where) return select(dtype, operands[0], operands[1], operands[2]);
  if (mode == ElemwiseMode::Clip) {
    const Dim raised = compute(ElemwiseMode::Max, dtype, {operands[0], operands[1]}).value();
    return compute(ElemwiseMode::Min, dtype, {raised, operands[2]});
  }
  if (!is_float(dtype)) return on_integers(mode, dtype, operands.front(), operands.back());
  const RealDim a = RealDim::from_term(operands.front());
  const RealDim b = RealDim::from_term(operands.back());
  if (mode == ElemwiseMode::Sign) {
    const Value sign = compare(a, 0);
    return sign ? Value(RealDim::from_integer(*sign).rounded_to(dtype).term()) : std::nullopt;
  }
  if (signature(mode).gives_bool) {
    const Value order = compare(a, b);
    return order ? on_integers(mode, DType::Int64, *order, 0) : std::nullopt;
  }
  const std::optional<RealDim> result = on_reals(mode, dtype, a, b);
  return result ? Value(result->rounded_to(dtype).term()) : std::nullopt;
}

Value cast(Dim value, DType from, DType to) {
  if (to == DType::Bool) {
    const Value sign = is_float(from) ? compare(RealDim::from_term(value), 0) : value;
    return sign ? Value(is_less(*sign, 0) + is_less(0, *sign)) : std::nullopt;
  }
  if (!is_float(from) && !is_float(to)) return value;
  const RealDim real = is_float(from) ? RealDim::from_term(value) : RealDim::from_integer(value);
  return is_float(to) ? real.rounded_to(to).term() : real.to_integer();
}

// Narrower integers would wrap the values that extents take.
bool holds_extents(DType dtype) {
  return !is_rare(dtype) && (is_float(dtype) || size_of(dtype) >= 4);
}

Elements unknown(Var var) {
  Elements elements(product(var.shape()).value());
  for (int64_t position = 0; position < std::ssize(elements); ++position)
    elements[position].source = {var.id(), position};
  return elements;
}

bool is_small(Var var) {
  return to_shape(var.shape()) && product(var.shape()).value() <= kMostElements;
}

// Nothing if any is unknown.
Values values_of(const Elements& elements) {
  Dims values;
  for (const Element& element : elements) {
    if (!element.value) return std::nullopt;
    values.push_back(*element.value);
  }
  return values;
}

class Chain {
 public:
  // Unless it is thorough, it gives up on a node at the first element that it cannot know.
  Chain(runtime::Evaluator& evaluator, bool is_thorough) : evaluator_(evaluator), is_thorough_(is_thorough) {}

  // Of a small variable.
  Elements elements(Var var, int steps_left) {
    if (var.node->foldable) return of_constant(evaluator_.value_of(var));
    if (steps_left == 0 || (!holds_extents(var.dtype()) && var.dtype() != DType::Bool)) return unknown(var);
    if (!known_.contains(var.id())) known_[var.id()] = of_node(var, steps_left - 1);
    return known_[var.id()];
  }

 private:
  using Inputs = std::vector<Elements>;

  static Elements of_constant(const Tensor& tensor) {
    Elements elements;
    if (is_float(tensor.dtype())) {
      for (double value : tensor.to_vector<double>()) elements.push_back({RealDim(value).term()});
    } else {
      for (int64_t value : tensor.to_vector<int64_t>()) elements.push_back({value});
    }
    return elements;
  }

  Elements of_node(Var var, int steps_left) {
    const Node& node = *var.node;
    if (node.is<opr::DimValues>()) {
      Elements extents;
      for (Dim extent : node.dims) extents.push_back({extent});
      return of_cast(extents, DType::Int64, var);
    }
    const bool moves_first = node.is<opr::Slice>() || node.is<opr::Transpose>() ||
                             node.is<opr::Broadcast>() || node.is<opr::Gather>();
    const bool is_followed = moves_first || node.is<opr::Concat>() || node.is<opr::Reshape>() ||
                             node.is<opr::Cast>() || node.is<opr::Elemwise>() || node.is<opr::Reduce>();
    if (!is_followed || !std::ranges::all_of(node.inputs, is_small)) return unknown(var);
    Inputs inputs;
    for (Var input : node.inputs) {
      inputs.push_back(elements(input, steps_left));
      if (!is_thorough_ && !values_of(inputs.back())) return unknown(var);
    }
    if (node.is<opr::Reshape>()) return inputs[0];
    if (node.is<opr::Cast>()) return of_cast(inputs[0], node.inputs[0].dtype(), var);
    if (node.is<opr::Elemwise>()) return of_elemwise(node, inputs);
    if (node.is<opr::Reduce>()) return of_reduce(node, inputs[0]);
    return of_movement(node, inputs, moves_first ? 1 : inputs.size());
  }

  static Elements of_cast(const Elements& given, DType from, Var result) {
    const bool keeps_values = is_integer(from) && result.dtype() == DType::Int64;
    Elements elements = keeps_values ? given : unknown(result);
    for (size_t position = 0; position < given.size(); ++position) {
      if (const Value value = given[position].value)
        elements[position].value = cast(*value, from, result.dtype());
    }
    return elements;
  }

  static Elements of_elemwise(const Node& node, const Inputs& inputs) {
    const ElemwiseMode mode = node.as<opr::Elemwise>()->mode;
    const Shape shape = to_shape(node.output().shape()).value();
    Elements result = unknown(node.output());
    for (int64_t position = 0; position < std::ssize(result); ++position) {
      Elements operands;
      for (Var input : node.inputs) {
        const dnn::Indexer at = dnn::broadcast_indexer(to_shape(input.shape()).value(), shape);
        operands.push_back(inputs[operands.size()][at(position)]);
      }
      if (const Value condition = operands[0].value;
          mode == ElemwiseMode::Where && condition && condition->is_constant()) {
        result[position] = operands[*condition != 0 ? 1 : 2];
      } else if (const Values values = values_of(operands)) {
        result[position].value = compute(mode, node.inputs.back().dtype(), *values);
      }
    }
    return result;
  }

  // Of all elements to one.
  static Elements of_reduce(const Node& node, const Elements& elements) {
    using enum ElemwiseMode;
    constexpr ElemwiseMode kSteps[] = {Add, Add, Max, Min, Multiply};
    const schema::ReduceMode mode = node.as<opr::Reduce>()->mode;
    const Values values = values_of(elements);
    if (!values || values->empty() || product(node.output().shape()) != 1 ||
        mode == schema::ReduceMode::Mean || mode > schema::ReduceMode::Product) {
      return unknown(node.output());
    }
    Dim total = values->front();
    for (Dim value : std::span(*values).subspan(1))
      total = compute(kSteps[static_cast<int>(mode)], node.output().dtype(), {total, value}).value();
    return {{total}};
  }

  // The operator's own kernel moves the positions of the elements of its first `moved` inputs.
  Elements of_movement(const Node& node, const Inputs& inputs, size_t moved) {
    const auto is_foldable = [](Var input) { return input.node->foldable; };
    const std::span<const Var> steering = std::span(node.inputs).subspan(moved);
    if (!holds_extents(node.output().dtype()) || !to_shape(node.dims) ||
        !std::ranges::all_of(steering, is_foldable))
      return unknown(node.output());
    Elements all;
    Tensors operands;
    for (Var input : std::span(node.inputs).first(moved)) {
      const Elements& elements = inputs[operands.size()];
      operands.push_back(Tensor::build({input.dtype(), to_shape(input.shape()).value()}, [&](void* data) {
        for (int64_t i = 0; i < std::ssize(elements); ++i)
          store_element<int64_t>(data, input.dtype(), i, std::ssize(all) + i);
      }));
      all.insert(all.end(), elements.begin(), elements.end());
    }
    for (Var input : steering) operands.push_back(evaluator_.value_of(input));
    return permuted(all, evaluator_.run(node, operands)[0].to_vector<int64_t>());
  }

  runtime::Evaluator& evaluator_;
  bool is_thorough_;
  std::map<size_t, Elements> known_;
};

// Of a small variable. Those that `finish` does not take become unknown.
Elements evaluate(Var var, Chain chain, FunctionRef<Value(Dim)> finish) {
  try {
    Elements elements = chain.elements(var, kMostSteps);
    for (int64_t position = 0; position < std::ssize(elements); ++position) {
      if (const Value value = elements[position].value)
        elements[position] = {finish(*value), {var.id(), position}};
    }
    return elements;
  } catch (const Error&) {
    // An expression overflowed or grew too complex. The kernels still compute the values.
    return unknown(var);
  }
}

Value as_extent(Var var, Dim value) {
  if (is_float(var.dtype())) {
    const RealDim real = RealDim::from_term(value);
    if (!is_whole(real)) return std::nullopt;
    value = real.to_integer();
  }
  const Dim exact = without_rounding(value);
  if (exact != value) var.graph().add<opr::CheckExact>({}, {}, {value, exact});
  return exact;
}

// The integer whose cast to `dtype` is this number.
Value integer_behind(RealDim real, DType dtype) {
  const Dim term = real.term();
  const Dim wide = term.kind() == Dim::Kind::ToFloat32 ? term.left() : term;
  const Dim integer = wide.kind() == Dim::Kind::ToReal ? wide.left() : real.to_integer();
  return cast(integer, DType::Int64, dtype) == term ? Value(integer) : std::nullopt;
}

}  // namespace

Dim is_less(Dim a, Dim b) {
  if (provably_less(a, b)) return 1;
  return provably_at_most(b, a) ? 0 : min(max(b - a, 0), 1);
}

std::optional<Dims> symbolic_values(Var var, runtime::Evaluator& evaluator) {
  if (!is_small(var)) return std::nullopt;
  return values_of(evaluate(var, {evaluator, false}, [&](Dim value) {
    return is_float(var.dtype()) ? integer_behind(RealDim::from_term(value), var.dtype()) : value;
  }));
}

std::optional<Dims> symbolic_extents(Var var, runtime::Evaluator& evaluator) {
  if (!is_small(var)) return std::nullopt;
  return values_of(evaluate(var, {evaluator, false}, [&](Dim value) { return as_extent(var, value); }));
}

Elements partly_symbolic_extents(Var var, runtime::Evaluator& evaluator) {
  if (!is_small(var)) return unknown(var);
  return evaluate(var, {evaluator, true}, [&](Dim value) { return as_extent(var, value); });
}

}  // namespace graven::importer
