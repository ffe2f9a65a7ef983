#include "dnn/cpu/fused/family.h"
#include "dnn/cpu/ops/indexing.h"
#include "dnn/operators.h"

namespace graven::dnn::cpu {
namespace {

Match match(const Dag& dag) {
  for (const Dag::Reader& reader : dag.readers(dag.root())) {
    if (reader.input == 1 && dag[reader.node].is<op::GatherElements, op::ScatterElements>() &&
        dag.readers(dag.root()).size() == 1)
      return {{dag.root(), reader.node}};
  }
  return {};
}

KernelPtr create(const Fusion& fusion) {
  const std::shared_ptr<Kernel> kernel = index_elements(fusion[1], fusion[0].inputs[0].shape);
  if (!kernel) return nullptr;
  return make_kernel([kernel, count = fusion[1].inputs.size()](const Call& call) {
    std::array<const void*, 4> inputs{};
    std::copy_n(call.inputs + 1, count, inputs.begin());
    inputs[1] = call.inputs[0];
    kernel->run({inputs.data(), call.outputs, call.workspace, call.stream});
  });
}

}  // namespace

FusionRules shared_index_rules() {
  return {{"Broadcast", "shared_indices", match, create, shared_indices_pay}};
}

}  // namespace graven::dnn::cpu
