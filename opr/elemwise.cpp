#include "opr/elemwise.h"

#include <algorithm>

#include "opr/checks.h"

namespace graven::opr {
namespace {

bool in_domain(DType dtype, Domain domain) {
  switch (domain) {
    case Domain::Float: return is_float(dtype);
    case Domain::Number: return dtype != DType::Bool;
    case Domain::Bits: return !is_float(dtype);
    default: return true;
  }
}

DType result_dtype(ElemwiseMode mode, std::span<const DType> operands) {
  const ModeSignature expected = signature(mode);
  const std::string_view name = EnumNameElemwiseMode(mode);
  require(operands.size() == expected.arity, "{} takes {} inputs, not {}", name, expected.arity,
          operands.size());
  if (mode == ElemwiseMode::Where) {
    require(operands[0] == DType::Bool, "the condition of Where is {}, but must be bool", operands[0]);
    operands = operands.subspan(1);
  }
  for (DType dtype : operands) require(dtype == operands[0], "{} mixes {} and {}", name, operands[0], dtype);
  require(in_domain(operands[0], expected.domain), "{} does not take {}", name, operands[0]);
  return expected.gives_bool ? DType::Bool : operands[0];
}

std::vector<DType> dtypes_of(const Operands& in) {
  std::vector<DType> dtypes;
  for (const TensorType& type : in.types) dtypes.push_back(type.dtype);
  return dtypes;
}

Dims broadcast_all(const Operands& in) {
  Dims shape;
  for (const TensorType& type : in.types) shape = broadcast(shape, type.shape);
  return shape;
}

}  // namespace

TensorTypes Elemwise::infer(const Param& param, const Operands& in) {
  return {{result_dtype(param.mode, dtypes_of(in)), broadcast_all(in)}};
}

bool Elemwise::rectifies(const Param& param) {
  return param.mode == ElemwiseMode::Relu;
}

TensorTypes FusedElemwise::infer(const Param& param, const Operands& in) {
  require(!param.program.empty(), "its program is empty");
  require(in.size() + param.program.size() <= kMaxProgramValues,
          "it has more than {} inputs and instructions", kMaxProgramValues);
  std::vector<DType> values = dtypes_of(in);
  for (const schema::Instruction& instruction : param.program) {
    std::vector<DType> operands;
    for (size_t index : {instruction.a(), instruction.b(), instruction.c()}) {
      require(index < values.size(), "its program reads value {} before it is computed", index);
      operands.push_back(values[index]);
    }
    operands.resize(signature(instruction.mode()).arity);
    values.push_back(result_dtype(instruction.mode(), operands));
  }
  return {{values.back(), broadcast_all(in)}};
}

bool FusedElemwise::rectifies(const Param& param) {
  return param.program.back().mode() == ElemwiseMode::Relu;
}

Var elemwise(ElemwiseMode mode, const std::vector<Term>& terms) {
  // The last variable, since the first of a Where is its condition.
  const auto typed =
      std::find_if(terms.rbegin(), terms.rend(), [](const Term& term) { return bool{term.var}; });
  require(typed != terms.rend(), "{} needs a variable among its operands", EnumNameElemwiseMode(mode));
  Vars inputs;
  for (const Term& term : terms) {
    if (term.var) {
      inputs.push_back(term.var);
      continue;
    }
    inputs.push_back(scalar_like(typed->var, term.number));
    require(is_float(typed->var.dtype()) || inputs.back().constant().to_vector<double>()[0] == term.number,
            "{} cannot hold the number {}", typed->var.dtype(), term.number);
  }
  return apply<Elemwise>({.mode = mode}, std::move(inputs));
}

}  // namespace graven::opr
