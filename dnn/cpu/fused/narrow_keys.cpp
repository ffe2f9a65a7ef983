#include "dnn/cpu/attention/unpacked_attention.h"
#include "dnn/cpu/fused/family.h"
#include "dnn/cpu/support.h"
#include "dnn/operators.h"

namespace graven::dnn::cpu {
namespace {

constexpr size_t kKeys = 1, kValues = 2;

// The Attention that alone reads this node, as that input, if the node widens 16-bit floats.
std::optional<size_t> widened_for(const Dag& dag, size_t node, size_t input) {
  if (!dag[node].is<op::Cast>() || !is_narrow_float(dag[node].inputs[0].dtype)) return std::nullopt;
  const std::vector<Dag::Reader> readers = dag.readers(node);
  if (readers.size() != 1 || readers[0].input != input) return std::nullopt;
  const Problem& reader = dag[readers[0].node];
  const bool suits = reader.is<op::Attention>() && reader.inputs.size() > kValues && is_plain_float32(reader);
  return suits ? std::optional(readers[0].node) : std::nullopt;
}

// Widening a graph puts the casts of a node's inputs just before it.
Match match(const Dag& dag) {
  const size_t keys = dag.root(), values = keys + 1;
  const std::optional<size_t> attention = widened_for(dag, keys, kKeys);
  if (!attention || !dag.can_fuse({{keys, values, *attention}})) return {};
  const bool fits = widened_for(dag, values, kValues) == attention &&
                    dag[keys].inputs[0].dtype == dag[values].inputs[0].dtype;
  return fits ? Match{{keys, values, *attention}} : Match();
}

KernelPtr create(const Fusion& fusion) {
  const std::shared_ptr<Kernel> kernel = unpacked_attention(fusion[2], fusion[0].inputs[0].dtype);
  const auto run = [kernel, count = fusion[2].inputs.size()](const Call& call) {
    std::array<const void*, 4> inputs{};
    std::copy_n(call.inputs + 2, count, inputs.begin());
    inputs[kKeys] = call.inputs[0];
    inputs[kValues] = call.inputs[1];
    kernel->run({inputs.data(), call.outputs, call.workspace, call.stream});
  };
  return make_kernel(run, kernel->workspace_bytes());
}

}  // namespace

FusionRules narrow_key_rules() {
  return {{"Cast", "narrow_keys", match, create, narrow_keys_pay}};
}

}  // namespace graven::dnn::cpu
