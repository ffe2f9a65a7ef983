#include "dnn/cuda/attention/decode_plan.h"
#include "dnn/cuda/attention/family.h"
#include "dnn/cuda/fused/family.h"
#include "dnn/cuda/stream.h"
#include "dnn/operators.h"
#include "dnn/portable/launch_list.h"
#include "schema/attention.h"
#include "schema/tensor.h"

namespace graven::dnn::cuda {
namespace {

constexpr std::string_view kCacheAppend = "CacheAppend";
constexpr size_t kKeysInput = 1, kValuesInput = 2;

bool appends_outermost(const Problem& problem) {
  return problem.op == kCacheAppend && problem.param.as<schema::AxisParam>().axis == 0;
}

Match match(const Dag& dag) {
  const size_t first = dag.root(), second = first + 1;
  const std::vector<Dag::Reader> of_first = dag.readers(first);
  if (of_first.size() != 1 || of_first[0].node == second) return {};
  const size_t attention = of_first[0].node;
  const auto* param = dag[attention].as<op::Attention>();
  const std::vector<Dag::Reader> of_second = dag.readers(second);
  if (param == nullptr || !param->keys_first || of_second.size() != 1 || of_second[0].node != attention)
    return {};
  const auto [low, high] = std::minmax(of_first[0].input, of_second[0].input);
  const Match match{.nodes = {first, second, attention}, .kept = {0, 1}};
  const bool fits = low == kKeysInput && high == kValuesInput && dag.can_fuse(match) &&
                    appends_outermost(dag[first]) && appends_outermost(dag[second]);
  return fits ? match : Match();
}

class CachedAttention final : public Kernel {
 public:
  CachedAttention(const Fusion& fusion, const DecodeAttention& plan)
      : plan_(plan),
        first_inputs_{0, fusion[0].inputs.size(), fusion[0].inputs.size() + fusion[1].inputs.size()},
        keys_part_(fusion.sources[first_inputs_[2] + kKeysInput].value()) {
    const auto geometry_of = [&](size_t part) {
      return std::get<portable::CacheAppend>(portable::launches_for(fusion[part]).launches[0].functor);
    };
    plan_.appends = true;
    plan_.keys.geometry = geometry_of(keys_part_);
    plan_.values.geometry = geometry_of(1 - keys_part_);
  }

  int64_t workspace_bytes() const override { return cuda::workspace_bytes(plan_); }

  void run(const Call& call) override {
    DecodeAttention bound = with_addresses(
        plan_, {call.inputs + first_inputs_[2], call.outputs + 2, call.workspace, call.stream});
    bound.attention.k = bind(bound.keys, call, keys_part_);
    bound.attention.v = bind(bound.values, call, 1 - keys_part_);
    cuda::run(queue_of(call), bound);
  }

 private:
  // Gives the part's result.
  void* bind(DecodeAttention::Appended& appended, const Call& call, size_t part) const {
    const Call own = call.from_input(first_inputs_[part]);
    appended.past = own.inputs[0];
    appended.rows = own.inputs[1];
    if (appended.geometry.lines_per_sample > 0) {
      appended.begins = own.in<int64_t>(2);
      appended.ends = own.in<int64_t>(3);
    }
    return call.outputs[part];
  }

  DecodeAttention plan_;
  std::array<size_t, 3> first_inputs_;  // By part.
  size_t keys_part_;
};

KernelPtr create(const Fusion& fusion) {
  const std::optional<DecodeAttention> plan = plan_decode_attention(fusion[2]);
  return plan ? std::make_unique<CachedAttention>(fusion, *plan) : nullptr;
}

bool pays(const Fusion& fusion) {
  return prefers_decode_attention(fusion[2]);
}

}  // namespace

FusionRules cached_attention_rules() {
  return {{.op = kCacheAppend,
           .name = "cached_attention",
           .match = match,
           .create = create,
           .pays = pays,
           .takes_rare_dtypes = true}};
}

}  // namespace graven::dnn::cuda
