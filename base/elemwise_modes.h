#pragma once

#include "schema/elemwise.h"

namespace graven {

using schema::ElemwiseMode;

// The inputs and instructions of one fused program.
inline constexpr size_t kMaxProgramValues = 64;

// Which element types a mode takes. Its operands share one type, except for Where's bool condition.
enum class Domain { Float, Number, Bits, Any };

struct ModeSignature {
  int arity;
  Domain domain;
  bool gives_bool = false;
  bool commutes = false;
};

constexpr ModeSignature signature(ElemwiseMode mode) {
  using enum ElemwiseMode;
  switch (mode) {
    case Add:
    case Multiply: return {.arity = 2, .domain = Domain::Number, .commutes = true};
    case Subtract:
    case Divide:
    case Power:
    case Max:
    case Min:
    case Modulo:
    case Remainder:
    case LeakyRelu: return {2, Domain::Number};
    case Negate:
    case Abs:
    case Sign:
    case Relu: return {1, Domain::Number};
    case Clip: return {3, Domain::Number};
    case HardSigmoid: return {3, Domain::Float};
    case Equal: return {.arity = 2, .domain = Domain::Any, .gives_bool = true, .commutes = true};
    case Less:
    case LessEqual: return {.arity = 2, .domain = Domain::Number, .gives_bool = true};
    case IsNan: return {.arity = 1, .domain = Domain::Float, .gives_bool = true};
    case And:
    case Or:
    case Xor: return {.arity = 2, .domain = Domain::Bits, .commutes = true};
    case ShiftLeft:
    case ShiftRight: return {2, Domain::Bits};
    case Not: return {1, Domain::Bits};
    case Where: return {3, Domain::Any};
    default: return {1, Domain::Float};
  }
}

}  // namespace graven
