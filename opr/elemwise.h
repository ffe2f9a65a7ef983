#pragma once

#include <concepts>

#include "base/elemwise_modes.h"
#include "graph/graph.h"
#include "opr/source.h"

namespace graven::opr {

// The inputs broadcast against each other, as in NumPy.
struct Elemwise {
  using Param = schema::ElemwiseParam;
  static constexpr std::string_view name = "Elemwise";
  static constexpr InputCounts input_counts{1, 2, 3};
  static constexpr Traits traits{.layout = LayoutTrait::Follows, .precision = PrecisionTrait::OfInputs};
  static TensorTypes infer(const Param& param, const Operands& in);
  static bool rectifies(const Param& param);
};

// Several Elemwise steps in one pass over memory.
struct FusedElemwise {
  using Param = schema::FusedElemwiseParam;
  static constexpr std::string_view name = "FusedElemwise";
  static constexpr InputCounts input_counts = InputCounts::at_least(1);
  static constexpr Traits traits{.layout = LayoutTrait::Follows, .precision = PrecisionTrait::OfInputs};
  static TensorTypes infer(const Param& param, const Operands& in);
  static bool rectifies(const Param& param);
};

using ElemwiseOperators = TypeList<Elemwise, FusedElemwise>;

// A variable, or a number that takes the dtype of the variables beside it.
struct Term {
  Term(Var variable) : var(variable) {}
  Term(double value) : number(value) {}

  Var var;
  double number = 0;
};

Var elemwise(ElemwiseMode mode, const std::vector<Term>& terms);

inline Var relu(Var x) {
  return elemwise(ElemwiseMode::Relu, {x});
}
inline Var sigmoid(Var x) {
  return elemwise(ElemwiseMode::Sigmoid, {x});
}
inline Var tanh(Var x) {
  return elemwise(ElemwiseMode::Tanh, {x});
}
inline Var exp(Var x) {
  return elemwise(ElemwiseMode::Exp, {x});
}
inline Var log(Var x) {
  return elemwise(ElemwiseMode::Log, {x});
}
inline Var sqrt(Var x) {
  return elemwise(ElemwiseMode::Sqrt, {x});
}
inline Var clip(Var x, Term low, Term high) {
  return elemwise(ElemwiseMode::Clip, {x, low, high});
}
inline Var where(Var condition, Term if_true, Term if_false) {
  return elemwise(ElemwiseMode::Where, {condition, if_true, if_false});
}

template <class A, class B>
concept ArithmeticOnVars = (std::same_as<A, Var> || std::same_as<B, Var>) && std::convertible_to<A, Term> &&
                           std::convertible_to<B, Term>;

}  // namespace graven::opr

// Beside Var, so that argument-dependent lookup finds them.
namespace graven {

template <class A, opr::ArithmeticOnVars<A> B>
Var operator+(A a, B b) {
  return opr::elemwise(ElemwiseMode::Add, {opr::Term(a), opr::Term(b)});
}
template <class A, opr::ArithmeticOnVars<A> B>
Var operator-(A a, B b) {
  return opr::elemwise(ElemwiseMode::Subtract, {opr::Term(a), opr::Term(b)});
}
template <class A, opr::ArithmeticOnVars<A> B>
Var operator*(A a, B b) {
  return opr::elemwise(ElemwiseMode::Multiply, {opr::Term(a), opr::Term(b)});
}
template <class A, opr::ArithmeticOnVars<A> B>
Var operator/(A a, B b) {
  return opr::elemwise(ElemwiseMode::Divide, {opr::Term(a), opr::Term(b)});
}
inline Var operator-(Var x) {
  return opr::elemwise(ElemwiseMode::Negate, {x});
}

}  // namespace graven
