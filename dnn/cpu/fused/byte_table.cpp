#include "base/quantization.h"
#include "dnn/cpu/fused/family.h"
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/quantized/quantize_simd.h"
#include "dnn/operators.h"

namespace graven::dnn::cpu {
namespace {

// Every byte is a valid index into it, a negative one by counting from the end.
bool is_byte_table(const TensorDesc& table) {
  return is_byte(table.dtype) && table.shape == Shape{simd::kByteValues};
}

Match match(const Dag& dag) {
  if (!is_byte(dag[dag.root()].inputs[0].dtype)) return {};
  for (const Dag::Reader& reader : dag.readers(dag.root())) {
    const Problem& gather = dag[reader.node];
    if (reader.input == 1 && gather.is<op::Gather>() && is_byte_table(gather.inputs[0]))
      return {{dag.root(), reader.node}};
  }
  return {};
}

KernelPtr create(const Fusion& fusion) {
  const auto look_up = simd::quantize_kernels().look_up;
  return make_kernel([look_up, count = fusion[0].inputs[0].count()](const Call& call) {
    pool_of(call.stream).for_ranges(count, 1, [&](Range range, int) {
      look_up(call.in<uint8_t>(1), call.in<uint8_t>(0) + range.begin, range.size(),
              call.out<uint8_t>() + range.begin);
    });
  });
}

}  // namespace

FusionRules byte_table_rules() {
  return {{"Cast", "byte_table", match, create}};
}

}  // namespace graven::dnn::cpu
