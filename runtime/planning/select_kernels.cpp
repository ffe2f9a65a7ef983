#include "runtime/planning/select_kernels.h"
#include <algorithm>
#include <bit>
#include <mutex>
#include <set>
#include "base/log.h"
#include "dnn/loops/lowering.h"
#include "runtime/planning/fusion_choice.h"
#include "runtime/planning/regions.h"

namespace graven::runtime {
namespace {

// From this many elements on, plain loops are slow enough to tell the user.
constexpr int64_t kHeavyElements = 1 << 16;
// Of a typical kernel with its problem, apart from its tables.
constexpr int64_t kKernelBytes = 3 << 10;

// In this process, since every new shape and context plans again.
bool is_first_slow_use(std::string_view op) {
  static std::mutex mutex;
  static std::set<std::string> seen;
  const std::scoped_lock lock(mutex);
  return seen.emplace(op).second;
}

void report_if_slow(const Node& node, const dnn::Problem& problem, const dnn::Algorithm& algorithm) {
  const auto is_heavy = [](const TensorDesc& desc) { return desc.count() >= kHeavyElements; };
  if (!algorithm.naive || problem.device->algorithms().front().naive) return;
  if (std::ranges::none_of(problem.inputs, is_heavy) && std::ranges::none_of(problem.outputs, is_heavy))
    return;
  const std::string message = fmt::format("{} on ({}) runs on the slow {} loops", describe(node),
                                          join(problem.inputs), algorithm.name);
  is_first_slow_use(problem.op) ? log::warning(message) : log::info(message);
}

}  // namespace

KernelSelector::KernelSelector(const Model& model, const StageGraph& graph, dnn::Stream& stream)
    : model_(model),
      graph_(graph),
      stream_(stream),
      dag_(graph.dag),
      versions_(dag_.size()),
      roots_(dag_.size()),
      singles_(graph.classes.size()),
      fits_in_region_(dag_.size()),
      may_be_fused_(dag_.size()) {
  for (size_t vertex = 0; vertex < dag_.size(); ++vertex) {
    for (const dnn::FusionRule* rule : graph.vertices[vertex].rules) {
      const bool is_for_regions = rule->name == dnn::loops::kRegionRule;
      if (is_for_regions) region_rule_ = rule;
      (is_for_regions ? fits_in_region_ : may_be_fused_)[vertex] = true;
    }
  }
}

KernelSelector::Selection KernelSelector::select_kernels(const Problems& problems,
                                                         WeightCache::Collector& weights,
                                                         const Progress& progress) {
  version_ = problems.version();
  has_earlier_weights_ = weights.has_earlier();
  selection_ = {};
  batch_ = std::make_shared<KernelBatch>();
  for (size_t vertex = 0; vertex < dag_.size(); ++vertex) {
    dag_[vertex].problem = problems.with_work(graph_.vertices[vertex].node_class);
    versions_[vertex] = problems.version_of(graph_.vertices[vertex].node_class);
  }

  Steps& steps = selection_.steps;
  steps.resize(dag_.size());
  std::vector<bool> is_taken(dag_.size());
  std::vector<bool> is_open(dag_.size());
  for (size_t index = 0; index < dag_.size(); ++index) {
    const auto node = [&]() -> const Node& { return *graph_.vertices[index].wiring.nodes[0]; };
    if (!is_taken[index]) {
      Root& root = roots_[index];
      if (!is_from_last_selection(root.outcome) || root.reach != reach_of(index))
        root = with_context([&] { return describe(node()); },
                            [&] { return select_root(index, problems, weights); });
      root.outcome.version = version_;
      is_open[index] = root.vertices == 0;
      if (root.vertices != 0) use(root.outcome, index + std::bit_width(root.vertices) - 1);
      for (uint32_t rest = std::has_single_bit(root.vertices) ? 0 : root.vertices; rest != 0;
           rest &= rest - 1) {
        const size_t part = index + std::countr_zero(rest);
        is_taken[part] = true;
        dag_[part].problem = nullptr;
      }
    }
    if (progress) progress(node());
  }
  if (region_rule_ != nullptr) select_regions(is_open, problems, weights);
  std::erase_if(steps, [](const Step& step) { return step.wiring == nullptr; });
  return std::move(selection_);
}

// Regions are grown once, and again only if a new shape has broken one.
void KernelSelector::select_regions(const std::vector<bool>& is_open, const Problems& problems,
                                    WeightCache::Collector& weights) {
  std::vector<Region>& regions = regions_[is_open];
  if (!regions.empty() && select_for(regions, problems, weights)) return;
  for (const Region& region : regions) selection_.steps[region.last_vertex] = {};
  regions = find_regions(is_open);
  require(select_for(regions, problems, weights), "a fused loop has refused a region that it took before");
}

std::vector<KernelSelector::Region> KernelSelector::find_regions(const std::vector<bool>& is_open) {
  const dnn::Dag dag(dag_, 0);
  std::map<std::vector<size_t>, bool> answers;  // The layers of a model ask the same questions.
  const auto accepts = [&](const dnn::Match& region) {
    const auto [answer, is_new] = answers.try_emplace(form_of(graph_, region, /*by_twins=*/true));
    if (!is_new) return answer->second;
    const std::optional<ExecutionPolicy> policy = shared_policy(region);
    return answer->second = policy && choose_fusion(*region_rule_, dag.fusion_of(region), *policy,
                                                    model_.tuning_records(), stream_);
  };

  std::vector<Region> regions;
  std::map<std::vector<size_t>, size_t> firsts;
  for (dnn::Match& match : grow_regions(model_.schedule(), graph_, is_open, accepts)) {
    Fused* const fused = match.nodes.size() > 1 ? &find_fused(*region_rule_, match) : nullptr;
    const size_t first =
        firsts.try_emplace(form_of(graph_, match, /*by_twins=*/false), regions.size()).first->second;
    regions.push_back({match, match.nodes.front(), match.nodes.back(), fused, first});
  }
  return regions;
}

bool KernelSelector::select_for(std::vector<Region>& regions, const Problems& problems,
                                WeightCache::Collector& weights) {
  for (Region& region : regions) {
    const auto versions =
        std::span(versions_).subspan(region.first_vertex, region.last_vertex + 1 - region.first_vertex);
    if (!is_from_last_selection(region.outcome) || std::ranges::max(versions) == version_) {
      const StageGraph::Vertex& last = graph_.vertices[region.last_vertex];
      const auto find_kernel = [&]() -> Held {
        if (const Region& first = regions[region.first_alike]; &first != &region) return first.outcome.kernel;
        return region.fused != nullptr ? update(*region.fused, *region_rule_, region.match, weights)
                                       : find_single(last.node_class, problems, weights);
      };
      region.outcome = {.wiring = region.fused != nullptr ? &region.fused->wiring : &last.wiring,
                        .kernel = with_context([&] { return describe(*last.wiring.nodes[0]); }, find_kernel)};
      if (region.outcome.kernel.bound == nullptr) return false;
    }
    use(region.outcome, region.last_vertex);
  }
  return true;
}

bool KernelSelector::is_from_last_selection(const Outcome& outcome) const {
  return has_earlier_weights_ && outcome.version == version_ - 1;
}

void KernelSelector::use(Outcome& outcome, size_t last_vertex) {
  KernelBatches& batches = selection_.kernels;
  if (std::ranges::find(batches, outcome.kernel.batch) == batches.end())
    batches.push_back(outcome.kernel.batch);
  selection_.steps[last_vertex] = {outcome.wiring, outcome.kernel.bound};
  outcome.version = version_;
}

KernelSelector::Reach KernelSelector::reach_of(size_t root) const {
  const size_t end = std::min(root + (may_be_fused_[root] ? dnn::Dag::kMostNodes : 1), dag_.size());
  Reach reach;
  for (size_t vertex = root; vertex < end; ++vertex) {
    reach.version = std::max(reach.version, versions_[vertex]);
    if (dag_[vertex].problem != nullptr) reach.free_vertices |= 1U << (vertex - root);
  }
  return reach;
}

KernelSelector::Root KernelSelector::select_root(size_t root, const Problems& problems,
                                                 WeightCache::Collector& weights) {
  const StageGraph::Vertex& vertex = graph_.vertices[root];
  const Reach reach = reach_of(root);
  if (dag_[root].problem != nullptr) {
    const dnn::Dag dag(dag_, root);
    for (const dnn::FusionRule* rule : vertex.rules) {
      const dnn::Match match = rule->fusible_match(dag);
      if (!match) continue;
      Fused& fused = find_fused(*rule, match);
      if (update(fused, *rule, match, weights).bound == nullptr) continue;
      uint32_t vertices = 0;
      for (size_t part : match.nodes) vertices |= 1U << (part - root);
      return {reach, vertices, {.wiring = &fused.wiring, .kernel = fused.kernel}};
    }
    if (fits_in_region_[root]) return {reach};
  }
  return {reach, 1, {.wiring = &vertex.wiring, .kernel = find_single(vertex.node_class, problems, weights)}};
}

KernelSelector::Fused& KernelSelector::find_fused(const dnn::FusionRule& rule, const dnn::Match& match) {
  const auto [known, is_new] = fused_.try_emplace({&rule, match});
  if (is_new) known->second.wiring = graph_.wiring_of(match, dnn::Dag(dag_, 0).fusion_of(match));
  return known->second;
}

const KernelSelector::Held& KernelSelector::update(Fused& fused, const dnn::FusionRule& rule,
                                                   const dnn::Match& match, WeightCache::Collector& weights) {
  int64_t version = 0;
  for (size_t vertex : match.nodes) version = std::max(version, versions_[vertex]);
  if (fused.version == version &&
      (fused.kernel.bound == nullptr || weights.reuse(fused.kernel.bound->weights)))
    return fused.kernel;

  dnn::Fusion fusion = dnn::Dag(dag_, 0).fusion_of(match);
  const std::optional<ExecutionPolicy> policy = shared_policy(match);
  dnn::KernelPtr kernel =
      policy ? choose_fusion(rule, fusion, *policy, model_.tuning_records(), stream_) : nullptr;
  fused.kernel =
      kernel ? bind({fusion.as_problem(), std::move(fusion), rule.name, std::move(kernel)}, weights) : Held();
  fused.version = version;
  return fused.kernel;
}

// Nodes that ask for different strategies stay apart.
std::optional<ExecutionPolicy> KernelSelector::shared_policy(const dnn::Match& match) const {
  const auto policy_of = [&](size_t vertex) {
    return graph_.vertices[vertex].wiring.nodes[0]->origin.policy;
  };
  ExecutionPolicy shared = policy_of(match.nodes[0]);
  for (size_t vertex : match.nodes) {
    if (policy_of(vertex).strategy != shared.strategy) return std::nullopt;
    shared.workspace_limit = std::min(shared.workspace_limit, policy_of(vertex).workspace_limit);
  }
  return shared;
}

const KernelSelector::Held& KernelSelector::find_single(size_t node_class, const Problems& problems,
                                                        WeightCache::Collector& weights) {
  Single& single = singles_[node_class];
  const bool is_current = single.version == problems.version_of(node_class);
  if (is_current && (!single.has_weights || weights.reuse(single.kernel.bound->weights)))
    return single.kernel;

  BoundKernel bound{*problems.of(node_class)};
  if (problems.with_work(node_class) != nullptr) {
    Choice choice = choose_like_twin(node_class, problems);
    bound.name = choice.algorithm->name;
    bound.kernel = std::move(choice.kernel);
  }
  single.kernel = bind(std::move(bound), weights);
  single.has_weights = !single.kernel.bound->weights.entries.empty();
  single.version = problems.version_of(node_class);
  return single.kernel;
}

Choice KernelSelector::choose_like_twin(size_t node_class, const Problems& problems) {
  const StageGraph::NodeClass& own = graph_.classes[node_class];
  const dnn::Problem& problem = *problems.of(node_class);
  const ExecutionPolicy& policy = own.node->origin.policy;
  Single& twin = singles_[own.twin];
  if (twin.chosen_for == problems.version_of(own.twin)) {
    if (Choice same = candidate(*twin.algorithm, problem, policy); same.kernel) return same;
  }
  Choice choice = choose_algorithm(problem, policy, model_.tuning_records(), stream_);
  report_if_slow(*own.node, problem, *choice.algorithm);
  twin.chosen_for = problems.version_of(own.twin);
  twin.algorithm = choice.algorithm;
  return choice;
}

KernelSelector::Held KernelSelector::bind(BoundKernel bound, WeightCache::Collector& weights) {
  for (const TensorDesc& output : bound.problem.outputs) bound.output_bytes.push_back(output.bytes());
  if (bound.kernel) {
    bound.workspace_bytes = bound.kernel->workspace_bytes();
    // Before the kernel prepares anything in proportion to it.
    model_.device().budget().require_within_limit(bound.workspace_bytes, "its workspace");
    bound.weights = weights.prepare(*bound.kernel, bound.problem);
    selection_.new_bytes += bound.kernel->table_bytes();
  }
  selection_.new_bytes += kKernelBytes;
  return {&batch_->emplace_back(std::move(bound)), batch_};
}

}  // namespace graven::runtime
