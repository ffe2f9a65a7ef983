#include "dnn/float_epilogue.h"

#include "dnn/geometry.h"
#include "dnn/math/elemwise.h"
#include "dnn/operators.h"

namespace graven::dnn {

using schema::ElemwiseMode;

std::optional<schema::Activation> unary_activation(ElemwiseMode mode) {
  using enum schema::ActivationKind;
  for (const auto kind : {Relu, Sigmoid, HardSwish, Silu, Tanh, Gelu, GeluTanh}) {
    if (math::mode_of(kind) == mode) return schema::Activation(kind, 0, 0);
  }
  return std::nullopt;
}

std::optional<FloatEpilogue> epilogue_of(const Problem& product, const Problem& node, size_t source) {
  const Shape& shape = product.outputs[0].shape;
  if (!node.is<op::Elemwise, op::FusedElemwise>() || node.outputs[0].shape != shape) return std::nullopt;
  FloatEpilogue epilogue;
  size_t value = source;
  size_t next_value = node.inputs.size();
  for (const schema::Instruction& step : elemwise_program(node)) {
    if (epilogue.activation.kind() != schema::ActivationKind::Identity) return std::nullopt;
    if (const auto activation = unary_activation(step.mode()); activation && step.a() == value) {
      epilogue.activation = *activation;
    } else {
      const size_t other = step.a() == value ? step.b() : step.a();
      const bool adds_an_input = step.mode() == ElemwiseMode::Add &&
                                 (step.a() == value || step.b() == value) && other < node.inputs.size() &&
                                 other != source;
      if (!adds_an_input || epilogue.addend_input > 0) return std::nullopt;
      const TensorDesc& term = node.inputs[other];
      const bool is_bias = epilogue.bias_input == 0 && term.rank() > 0 && term.shape.back() == shape.back() &&
                           term.count() == shape.back();
      if (!is_bias && term.count() != node.outputs[0].count()) return std::nullopt;
      (is_bias ? epilogue.bias_input : epilogue.addend_input) =
          static_cast<int>(product.inputs.size() + other);
    }
    value = next_value++;
  }
  return epilogue;
}

}  // namespace graven::dnn
