#include "runtime/planning/planner.h"
#include <chrono>
#include "base/fork_guard.h"
#include "base/log.h"

namespace graven::runtime {
namespace {

// Beside a GPU's short runs, planning again costs far more.
constexpr int64_t kMostHostPlanBytes = 16 << 20, kMostGpuPlanBytes = 256 << 20;

bool times_kernels(const StageGraph::NodeClass& node_class) {
  const ExecutionPolicy& policy = node_class.node->origin.policy;
  return has(policy, Strategy::Profile) && !has(policy, Strategy::Heuristic);
}

}  // namespace

Planner::Planner(const Model& model, size_t stage, dnn::Stream& stream)
    : model_(model),
      graph_(model.stage_graph(stage)),
      stream_(stream),
      problems_(model, graph_),
      selector_(model, graph_, stream),
      times_kernels_(std::ranges::any_of(graph_.classes, times_kernels)) {}

Plan& Planner::plan_for(const Shape& symbol_values, WeightCache::Pin& weights, const Progress& progress) {
  key_.clear();
  for (size_t symbol : graph_.used_symbols) key_.push_back(symbol_values[symbol]);
  if (Plan* known = find_plan(weights)) return *known;
  Substitution extents = pose_problems(symbol_values);
  return add_plan(extents, weights, progress);
}

// Only a refusal of the shapes is passed over. Any other error may be one of the run under way.
const Plan* Planner::plan_ahead(const Shape& used_values, WeightCache::Pin& weights) {
  if (times_kernels_ || std::ranges::any_of(used_values, [](int64_t value) { return value < 0; }))
    return nullptr;
  key_ = used_values;
  if (const Plan* known = find_plan(weights)) return known;
  Shape symbol_values(model_.schedule().symbols().size());
  for (size_t index = 0; size_t symbol : graph_.used_symbols) symbol_values[symbol] = key_[index++];
  Substitution extents;
  try {
    extents = pose_problems(symbol_values);
  } catch (const Error&) {
    return nullptr;
  }
  return &add_plan(extents, weights, {});
}

Plan* Planner::find_plan(WeightCache::Pin& weights) {
  const auto known = by_symbol_values_.find(key_);
  if (known == by_symbol_values_.end()) return nullptr;
  plans_.splice(plans_.begin(), plans_, known->second);
  weights = model_.weights().pin(plans_.front().weights);
  if (weights) return &plans_.front();
  drop(plans_.begin());
  return nullptr;
}

// All checks come first, so that a refused input costs no packing.
Substitution Planner::pose_problems(const Shape& symbol_values) {
  const ForkGuard guard;
  Substitution extents;
  for (size_t symbol : graph_.used_symbols)
    extents.bind(model_.schedule().symbols()[symbol], symbol_values[symbol]);
  problems_.update(symbol_values, extents);
  return extents;
}

Plan& Planner::add_plan(Substitution& extents, WeightCache::Pin& weights, const Progress& progress) {
  const auto start = std::chrono::steady_clock::now();
  plans_.push_front(make_plan(extents, weights, progress));
  const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
  log::debug(fmt::format("planning {} steps for [{}] took {:.0f} us", plans_.front().steps.size(), join(key_),
                         took.count()));
  by_symbol_values_[key_] = plans_.begin();
  bytes_ += plans_.front().bytes;
  const int64_t limit = model_.device().is_host() ? kMostHostPlanBytes : kMostGpuPlanBytes;
  // The two latest stay at any size, so that alternating between two shapes never plans again.
  while (bytes_ > limit && plans_.size() > 2) drop(std::prev(plans_.end()));
  return plans_.front();
}

void Planner::add_bytes(int64_t bytes) {
  plans_.front().bytes += bytes;
  bytes_ += bytes;
}

void Planner::drop(std::list<Plan>::iterator plan) {
  bytes_ -= plan->bytes;
  by_symbol_values_.erase(plan->symbol_values);
  plans_.erase(plan);
}

Plan Planner::make_plan(Substitution& extents, WeightCache::Pin& weights, const Progress& progress) {
  const ForkGuard guard;  // Kernels fill their static tables on first use.
  const WeightCache::Handle earlier = std::exchange(latest_weights_, {});
  WeightCache::Collector collector(model_.weights(), stream_, earlier);
  KernelSelector::Selection selection = selector_.select_kernels(problems_, collector, progress);
  Plan plan{key_, std::move(selection.steps), std::move(selection.kernels)};
  plan.bytes = int64_t{sizeof(Plan)} + std::ssize(plan.steps) * int64_t{sizeof(Step)} + selection.new_bytes;
  lay_out(plan);
  for (const StageGraph::Result& result : graph_.results)
    plan.results.push_back(desc_of(result.var, extents));
  for (Var resident : graph_.residents) plan.residents.push_back(collector.unpacked(resident.constant()));
  weights = collector.finish([&] {
    for (const Step& step : plan.steps)
      require(collector.reuse(step.bound->weights), "a pinned weight has gone");
  });
  latest_weights_ = plan.weights = weights;
  return plan;
}

void Planner::lay_out(Plan& plan) {
  const Steps none;
  const Steps& fitting = !plans_.empty() && plans_.front().layout == layout_ ? plans_.front().steps : none;
  const auto alias_offsets = [&] { return offsets_of(layout_->aliases, plan.steps, model_.device()); };
  std::optional<Shape> offsets =
      layout_ && layout_->fits(plan.steps, fitting) ? alias_offsets() : std::nullopt;
  if (!offsets) {
    MemoryLayout layout = plan_memory(model_, plan.steps, layout_.get());
    // Room to grow must not be what breaks a memory limit.
    if (layout_ && layout.arena_bytes > model_.device().budget().room() / 2)
      layout = plan_memory(model_, plan.steps);
    plan.bytes +=
        std::ssize(layout.slots) * int64_t{sizeof(MemoryLayout::Slot) + sizeof(MemoryLayout::Placement)};
    layout_ = std::make_shared<const MemoryLayout>(std::move(layout));
    offsets = alias_offsets();
  }
  plan.layout = layout_;
  plan.alias_offsets = std::move(offsets).value();
  plan.bytes += std::ssize(plan.alias_offsets) * int64_t{sizeof(int64_t)};
}

}  // namespace graven::runtime
