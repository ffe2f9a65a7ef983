#include "opr/control.h"

#include <algorithm>

#include "opr/checks.h"

// These rules settle dtypes and ranks. Extents are checked whenever a body is entered or left.
namespace graven::opr {
namespace {

using Types = std::span<const TensorType>;

const TensorType kCondition{DType::Bool, {}}, kCount{DType::Int64, {}};

void require_like(const TensorType& given, const TensorType& expected, std::string_view what) {
  require(given.dtype == expected.dtype && given.rank() == expected.rank(), "{} is {}, but must be like {}",
          what, given, expected);
}

void require_body(const Graph& body, Types arguments, size_t results) {
  require(body.inputs().size() == arguments.size(), "a body takes {} inputs, not {}", body.inputs().size(),
          arguments.size());
  for (size_t index = 0; index < arguments.size(); ++index)
    require_like(arguments[index], body.inputs()[index].type(), "an input of a body");
  require(body.outputs().size() >= results, "a body gives {} results, not {}", body.outputs().size(),
          results);
  for (const Node& node : body.nodes())
    require(node.type->role != Role::State, "{} must be made outside its body", describe(node));
}

// Of the dtypes and ranks of these outputs.
TensorTypes declared_results(std::span<const Output> outputs, const Dims& dims, size_t new_symbols) {
  require(!outputs.empty(), "it has no results");
  TensorTypes results;
  size_t next = new_symbols;
  for (const Output& output : outputs) {
    require(next + output.var.rank() <= dims.size(), "it has too few dims for its results");
    const std::span<const Dim> extents = std::span(dims).subspan(next, output.var.rank());
    results.push_back({output.var.dtype(), {extents.begin(), extents.end()}});
    next += extents.size();
  }
  return results;
}

}  // namespace

TensorTypes If::infer(const Param& param, const Operands& in) {
  require(in.bodies.size() == 2, "it needs two bodies");
  require_like(in[0], kCondition, "the condition");
  const Graph& first = *in.bodies[0];
  const Graph& second = *in.bodies[1];
  const Types captured = Types(in.types).subspan(1);
  const size_t boundary = std::min(first.inputs().size(), captured.size());
  require_body(first, captured.first(boundary), param.results);
  require_body(second, captured.subspan(boundary), param.results);
  for (size_t index = 0; index < param.results; ++index) {
    require_like(second.outputs()[index].var.type(), first.outputs()[index].var.type(),
                 "a result of the second branch");
  }
  return declared_results(std::span(first.outputs()).first(param.results), in.dims, param.new_symbols);
}

TensorTypes While::infer(const Param& param, const Operands& in) {
  require(in.bodies.size() == 1, "it needs one body");
  require_like(in[0], kCount, "the limit");
  require_like(in[1], kCondition, "the condition");
  require(param.carried <= param.results && param.carried <= in.size() - 2, "it cannot carry {} values",
          param.carried);
  const Graph& body = *in.bodies[0];
  TensorTypes arguments(in.types.begin() + 1, in.types.end());
  arguments[0] = kCount;
  require_body(body, arguments, size_t{param.results} + 1);
  require_like(body.outputs()[0].var.type(), kCondition, "the next condition");
  const std::span<const Output> outputs = std::span(body.outputs()).subspan(1, param.results);
  for (size_t index = 0; index < param.carried; ++index)
    require_like(outputs[index].var.type(), in[2 + index], "the next value of a carried one");
  for (const Output& rows : outputs.subspan(param.carried))
    require_rank(rows.var.type(), 1, kMaxRank, "a collected value");
  return declared_results(outputs, in.dims, param.new_symbols);
}

TensorTypes BindDims::infer(const Param&, const Operands& in) {
  const TensorType expected{DType::Int64, {std::ssize(in.dims)}};
  require(in[0] == expected, "its input is {}, but must be {}", in[0], expected);
  return {in[0]};
}

Dims bind_dims(Var values, std::string_view stem) {
  require_rank(values.type(), 1, 1, "a list of extents");
  require(provably_at_most(values.shape()[0], kMaxSymbols), "{} cannot give extents", values.type());
  Dims symbols(values.shape()[0].value());
  for (Dim& symbol : symbols) symbol = values.graph().new_symbol(stem);
  apply<BindDims>({}, {values}, symbols);
  return symbols;
}

}  // namespace graven::opr
