#include "dnn/cpu/fused/family.h"
#include "dnn/cpu/narrow/matmul.h"
#include "dnn/cpu/quantized/gemm.h"
#include "dnn/geometry.h"
#include "dnn/math/elemwise.h"
#include "schema/quantization.h"

namespace graven::dnn::cpu {
namespace {

using schema::ElemwiseMode;

bool gives_bare_floats(const Problem& product) {
  if (product.is<op::BlockQuantizedMatMul>()) return product.outputs[0].dtype == DType::Float32;
  const auto& param = product.param.as<schema::QuantizedParam>();
  return param.dtype == DType::Float32 && product.inputs.size() == kBiasInput + 1 &&
         param.activation.kind() == schema::ActivationKind::Identity;
}

std::optional<schema::Activation> unary_activation(ElemwiseMode mode) {
  using enum schema::ActivationKind;
  for (const auto kind : {Relu, Sigmoid, HardSwish, Silu, Tanh, Gelu, GeluTanh}) {
    if (math::mode_of(kind) == mode) return schema::Activation(kind, 0, 0);
  }
  return std::nullopt;
}

// The steps of an elementwise node that reads the product as input `source`, if they are those of an
// epilogue.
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

Match match(const Dag& dag) {
  const Problem& product = dag[dag.root()];
  const std::vector<Dag::Reader> readers = dag.readers(dag.root());
  if (!gives_bare_floats(product) || readers.size() != 1) return {};
  if (!epilogue_of(product, dag[readers[0].node], readers[0].input)) return {};
  return {.nodes = {dag.root(), readers[0].node}};
}

KernelPtr create(const Fusion& fusion) {
  const Problem& product = fusion[0];
  const auto source = std::ranges::find(fusion.sources, size_t{0}) - fusion.sources.begin();
  const FloatEpilogue epilogue = epilogue_of(product, fusion[1], source - product.inputs.size()).value();
  if (product.is<op::BlockQuantizedMatMul>()) {
    return create_narrow_matmul(product, select_narrow_method(product),
                                Epilogue(epilogue.bias_input, epilogue.addend_input, epilogue.activation));
  }
  return create_quantized_gemm(product, select_integer_method(product), Requantizer(product, epilogue));
}

}  // namespace

FusionRules float_epilogue_rules() {
  return rooted_at({op::BlockQuantizedMatMul::name, op::QuantizedMatMul::name},
                   {{.name = "float_epilogue", .match = match, .create = create}});
}

}  // namespace graven::dnn::cpu
