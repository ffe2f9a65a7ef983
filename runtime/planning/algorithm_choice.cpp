#include "runtime/planning/algorithm_choice.h"

#include <algorithm>

#include "base/log.h"
#include "runtime/planning/timing.h"

namespace graven::runtime {
namespace {

template <class Predicate>
Choice first_that(Predicate is_wanted, const dnn::Problem& problem, const ExecutionPolicy& policy) {
  for (const dnn::Algorithm& algorithm : problem.device->algorithms()) {
    if (!is_wanted(algorithm)) continue;
    if (Choice choice = candidate(algorithm, problem, policy); choice.kernel) return choice;
  }
  return {};
}

Choice by_name(const std::string& name, const dnn::Problem& problem, const ExecutionPolicy& policy) {
  return first_that([&](const dnn::Algorithm& algorithm) { return algorithm.name == name; }, problem, policy);
}

Choice by_rule(const dnn::Problem& problem, const ExecutionPolicy& policy) {
  Choice choice = first_that(std::mem_fn(&dnn::Algorithm::is_callers), problem, policy);
  for (const std::string& name : problem.device->kernels().preference(problem)) {
    if (!choice.kernel) choice = by_name(name, problem, policy);
  }
  if (!choice.kernel) choice = first_that(std::not_fn(&dnn::Algorithm::naive), problem, policy);
  if (!choice.kernel) choice = first_that(std::mem_fn(&dnn::Algorithm::naive), problem, policy);
  return choice;
}

Choice by_timing(const dnn::Problem& problem, const ExecutionPolicy& policy, dnn::Stream& stream) {
  std::vector<Choice> choices;
  for (const dnn::Algorithm& algorithm : problem.device->algorithms()) {
    if (algorithm.naive && has(policy, Strategy::Optimized) && !choices.empty()) continue;
    if (Choice choice = candidate(algorithm, problem, policy); choice.kernel)
      choices.push_back(std::move(choice));
  }
  if (choices.size() <= 1) return choices.empty() ? Choice{} : std::move(choices.front());

  const dnn::Algorithm* fastest = nullptr;
  double best = INFINITY;
  KernelTimer timer(problem, stream);
  for (const Choice& choice : choices) {
    try {
      const double seconds = timer.time(*choice.kernel, best);
      log::debug(fmt::format("{}: {} takes {:.1f} us", problem.key(), choice.algorithm->name, seconds * 1e6));
      if (seconds < best) fastest = choice.algorithm;
      best = std::min(best, seconds);
    } catch (const Error& error) {
      log::info(fmt::format("skipping {} for {}: {}", choice.algorithm->name, problem.op, error.what()));
    }
  }
  // The timed kernel holds weights that were packed for the trial alone.
  return fastest != nullptr ? candidate(*fastest, problem, policy) : by_rule(problem, policy);
}

Choice choose(const dnn::Problem& problem, const ExecutionPolicy& policy, TuningRecords& records,
              dnn::Stream& stream) {
  if (!has(policy, Strategy::Profile)) return by_rule(problem, policy);
  const std::string key = TuningRecords::key_of(problem.key(), policy);
  if (const auto name = records.find(key, policy)) {
    if (Choice recorded = by_name(*name, problem, policy); recorded.kernel) return recorded;
  }
  if (has(policy, Strategy::Heuristic)) return by_rule(problem, policy);
  Choice timed = by_timing(problem, policy, stream);
  if (timed.kernel) records.insert(key, timed.algorithm->name);
  return timed;
}

}  // namespace

Choice candidate(const dnn::Algorithm& algorithm, const dnn::Problem& problem,
                 const ExecutionPolicy& policy) {
  if (!algorithm.applies_to(problem) || (has(policy, Strategy::Reproducible) && !algorithm.reproducible))
    return {};
  dnn::KernelPtr kernel = algorithm.create(problem);
  const uint64_t limit = std::min<uint64_t>(policy.workspace_limit, kMaxBytes);
  if (!kernel || static_cast<uint64_t>(kernel->workspace_bytes()) > limit) return {};
  return {&algorithm, std::move(kernel)};
}

Choice choose_algorithm(const dnn::Problem& problem, const ExecutionPolicy& policy, TuningRecords& records,
                        dnn::Stream& stream) {
  Choice choice = choose(problem, policy, records, stream);
  if (!choice.kernel) {
    require(std::ranges::count(problem.device->algorithms(), problem.op, &dnn::Algorithm::op) > 0,
            "this operator has no kernel on {}, or all are disabled", problem.device->identity());
    fail("no algorithm on {} takes ({}) within its execution policy", problem.device->identity(),
         join(problem.inputs));
  }
  return choice;
}

}  // namespace graven::runtime
