#include "runtime/planning/fusion_choice.h"
#include "base/log.h"
#include "dnn/loops/lowering.h"
#include "runtime/planning/timing.h"
#include "runtime/planning/unfused.h"

namespace graven::runtime {
namespace {

// The winner in the record of a fusion that lost.
constexpr std::string_view kApart = "apart";
// A timing overrules the rule only by more than its own noise.
constexpr double kLeastGain = 1.03;

dnn::KernelPtr create_within(const dnn::FusionRule& rule, const dnn::Fusion& fusion,
                             const ExecutionPolicy& policy) {
  dnn::KernelPtr kernel = rule.create(fusion);
  const uint64_t limit = std::min<uint64_t>(policy.workspace_limit, kMaxBytes);
  return kernel && static_cast<uint64_t>(kernel->workspace_bytes()) <= limit ? std::move(kernel) : nullptr;
}

bool pays_by_rule(const dnn::FusionRule& rule, const dnn::Fusion& fusion) {
  return rule.pays == nullptr || rule.pays(fusion);
}

bool pays_by_timing(const dnn::FusionRule& rule, const dnn::Fusion& fusion, const ExecutionPolicy& policy,
                    TuningRecords& records, dnn::Stream& stream) {
  const dnn::KernelPtr fused = create_within(rule, fusion, policy);
  if (!fused) return false;
  std::vector<dnn::KernelPtr> parts;
  for (const dnn::Problem& part : fusion.parts)
    parts.push_back(choose_algorithm(part, policy, records, stream).kernel);
  const dnn::KernelPtr apart = make_unfused(fusion, std::move(parts));
  const bool is_expected = pays_by_rule(rule, fusion);
  try {
    const dnn::Problem whole = fusion.as_problem();
    KernelTimer timer(whole, stream);
    const double apart_seconds = timer.time(*apart, INFINITY);
    const double fused_seconds = timer.time(*fused, apart_seconds);
    log::debug(fmt::format("{}: {} takes {:.1f} us, and its parts {:.1f}", fusion.key(), rule.name,
                           fused_seconds * 1e6, apart_seconds * 1e6));
    return is_expected ? fused_seconds < apart_seconds * kLeastGain
                       : fused_seconds * kLeastGain < apart_seconds;
  } catch (const Error& error) {
    log::info(fmt::format("cannot time {}: {}", rule.name, error.what()));
    return is_expected;
  }
}

bool pays(const dnn::FusionRule& rule, const dnn::Fusion& fusion, const ExecutionPolicy& policy,
          TuningRecords& records, dnn::Stream& stream) {
  // A region may share parts with others, so there is no set of steps to time it against.
  if (rule.name == dnn::loops::kRegionRule) return true;
  if (!has(policy, Strategy::Profile)) return pays_by_rule(rule, fusion);
  const std::string key = TuningRecords::key_of(fmt::format("{} of {}", rule.name, fusion.key()), policy);
  if (const auto winner = records.find(key, policy)) return *winner == rule.name;
  if (has(policy, Strategy::Heuristic)) return pays_by_rule(rule, fusion);
  const bool wins = pays_by_timing(rule, fusion, policy, records, stream);
  records.insert(key, wins ? rule.name : kApart);
  return wins;
}

}  // namespace

dnn::KernelPtr choose_fusion(const dnn::FusionRule& rule, const dnn::Fusion& fusion,
                             const ExecutionPolicy& policy, TuningRecords& records, dnn::Stream& stream) {
  return pays(rule, fusion, policy, records, stream) ? create_within(rule, fusion, policy) : nullptr;
}

}  // namespace graven::runtime
