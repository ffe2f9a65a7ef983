#include "dnn/float_epilogue.h"
#include "dnn/cpu/fused/family.h"
#include "dnn/cpu/narrow/matmul.h"
#include "dnn/cpu/quantized/gemm.h"
#include "dnn/operators.h"
#include "schema/quantization.h"

namespace graven::dnn::cpu {
namespace {

bool gives_bare_floats(const Problem& product) {
  if (product.is<op::BlockQuantizedMatMul>()) return product.outputs[0].dtype == DType::Float32;
  const auto& param = product.param.as<schema::QuantizedParam>();
  return param.dtype == DType::Float32 && product.inputs.size() == kBiasInput + 1 &&
         param.activation.kind() == schema::ActivationKind::Identity;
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
