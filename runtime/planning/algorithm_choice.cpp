#include "runtime/planning/algorithm_choice.h"

#include <algorithm>

#include "base/log.h"
#include "runtime/planning/timing.h"

namespace graven::runtime {
namespace {

// Empty if the algorithm cannot take the problem or the policy rules it out.
Choice candidate(const dnn::Algorithm& algorithm, const dnn::Problem& problem,
                 const ExecutionPolicy& policy) {
  if (algorithm.op != problem.op || (has(policy, Strategy::Reproducible) && !algorithm.reproducible))
    return {};
  dnn::KernelPtr kernel = algorithm.create(problem);
  const uint64_t limit = std::min<uint64_t>(policy.workspace_limit, kMaxBytes);
  if (!kernel || static_cast<uint64_t>(kernel->workspace_bytes()) > limit) return {};
  return {&algorithm, std::move(kernel)};
}

Choice by_name(const std::string& name, const dnn::Problem& problem, const ExecutionPolicy& policy) {
  for (const dnn::Algorithm& algorithm : problem.device->algorithms()) {
    if (algorithm.op == problem.op && algorithm.name == name) return candidate(algorithm, problem, policy);
  }
  return {};
}

Choice by_rule(const dnn::Problem& problem, const ExecutionPolicy& policy) {
  Choice first;
  for (const dnn::Algorithm& algorithm : problem.device->algorithms()) {
    if (algorithm.naive && first.kernel) continue;
    Choice choice = candidate(algorithm, problem, policy);
    if (choice.kernel && choice.kernel->recommended()) return choice;
    if (!first.kernel) first = std::move(choice);
  }
  return first;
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

Choice choose(const dnn::Problem& problem, const ExecutionPolicy& policy, AlgorithmCache& cache,
              dnn::Stream& stream) {
  if (!has(policy, Strategy::Profile)) return by_rule(problem, policy);
  const std::string key = fmt::format(
      "{} {} {:x}", problem.key(), has(policy, Strategy::Reproducible) ? 'r' : '-', policy.workspace_limit);
  if (const auto name = cache.find(key)) {
    if (Choice cached = by_name(*name, problem, policy); cached.kernel) return cached;
  }
  if (has(policy, Strategy::Heuristic)) return by_rule(problem, policy);
  Choice timed = by_timing(problem, policy, stream);
  if (timed.kernel) cache.insert(key, timed.algorithm->name);
  return timed;
}

}  // namespace

std::optional<std::string> AlgorithmCache::find(const std::string& key) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(key);
  return found == entries_.end() ? std::nullopt : std::optional(found->second);
}

void AlgorithmCache::insert(const std::string& key, std::string_view algorithm) {
  const std::lock_guard lock(mutex_);
  entries_[key] = algorithm;
}

std::map<std::string, std::string> AlgorithmCache::entries() const {
  const std::lock_guard lock(mutex_);
  return entries_;
}

Choice choose_algorithm(const dnn::Problem& problem, const ExecutionPolicy& policy, AlgorithmCache& cache,
                        dnn::Stream& stream) {
  Choice choice = choose(problem, policy, cache, stream);
  if (!choice.kernel) {
    require(std::ranges::count(problem.device->algorithms(), problem.op, &dnn::Algorithm::op) > 0,
            "this operator has no kernel on {}", problem.device->identity());
    fail("no algorithm on {} takes ({}) within its execution policy", problem.device->identity(),
         join(problem.inputs));
  }
  return choice;
}

}  // namespace graven::runtime
