#include "runtime/planning/plan.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <set>
#include <unordered_map>

#include "base/fork_guard.h"
#include "base/log.h"
#include "dnn/rectified.h"
#include "runtime/planning/arena_planner.h"
#include "runtime/planning/step_order.h"

namespace graven::runtime {
namespace {

// From this many elements on, plain loops are slow enough to tell the user.
constexpr int64_t kHeavyElements = 1 << 16;

// In this process, since every new shape and context plans again.
bool is_first_slow_use(std::string_view op) {
  static std::mutex mutex;
  static std::set<std::string> seen;
  const std::scoped_lock lock(mutex);
  return seen.emplace(op).second;
}

constexpr size_t kLongestChain = 4;

// A step with a result of more bytes fills a GPU, and would only hinder another like it.
constexpr int64_t kLargestSharing = 16 << 20;
constexpr StepOrder::Access kWholeDevice{INT64_MIN, 1, true};

using Nodes = std::span<const Node* const>;

dnn::Problem joined(const std::vector<dnn::Problem>& parts) {
  dnn::Problem whole = parts[0];
  for (const dnn::Problem& part : std::span(parts).subspan(1)) {
    whole.inputs.insert(whole.inputs.end(), part.inputs.begin(), part.inputs.end());
    whole.constants.insert(whole.constants.end(), part.constants.begin(), part.constants.end());
    whole.outputs = part.outputs;
  }
  return whole;
}

struct RestingBlock {
  ArenaPlanner::Block block;
  size_t until;  // A step.
};

class Planner {
 public:
  Planner(const Model& model, std::span<const int64_t> symbol_values, WeightCache::Collector& weights,
          dnn::Stream& stream)
      : model_(model), schedule_(model.schedule()), weights_(weights), stream_(stream) {
    plan_.symbol_values.assign(symbol_values.begin(), symbol_values.end());
    for (size_t i = 0; i < symbol_values.size(); ++i)
      evaluate_.bind(schedule_.symbols()[i], symbol_values[i]);
  }

  Plan plan(const Schedule::Stage& stage, const Progress& progress) {
    // All checks come first, so that a refused input costs no packing.
    for (const Node* node : stage) with_context([&] { return describe(*node); }, [&] { check(*node); });
    std::vector<const Node*> computing;
    for (const Node* node : stage) {
      if (computes(*node)) computing.push_back(node);
      if (node->type->role == Role::BindsSymbol) keep_resident(node->inputs[0]);
    }
    for (Nodes rest = computing; !rest.empty();) {
      const size_t taken = with_context([&] { return describe(*rest[0]); }, [&] { return add_step(rest); });
      for (size_t i = 0; i < taken && progress; ++i) progress(*rest[i]);
      rest = rest.subspan(taken);
    }
    add_results(stage);
    plan_.arena_bytes = arena_.total_bytes();
    return std::move(plan_);
  }

 private:
  TensorDesc desc_of(Var var) { return {var.dtype(), to_shape(evaluate_(var.shape())).value()}; }

  void check(const Node& node) {
    check_shapes(node);
    if (!computes(node)) return;
    // Kernels keep tables that grow with their tensors, so this cannot wait for the arena.
    for (Var output : node.outputs())
      model_.device().budget().require_within_limit(desc_of(output).bytes(), "its result");
  }

  // The shape rule runs again, now that nothing is symbolic.
  void check_shapes(const Node& node) {
    Operands operands = operands_of(node);
    bool is_symbolic = !to_shape(operands.dims);
    for (TensorType& type : operands.types) {
      is_symbolic |= !to_shape(type.shape);
      type.shape = evaluate_(type.shape);
    }
    if (!is_symbolic) return;
    operands.dims = evaluate_(operands.dims);
    const TensorTypes actual = node.type->infer(node.param, operands);
    for (Var output : node.outputs()) {
      const TensorDesc expected = desc_of(output);
      element_count(expected.shape);
      require(actual[output.index] == to_type(expected),
              "these inputs give {}, but the model was compiled for {}", actual[output.index], expected);
    }
  }

  // Of a constant, or of a whole view of one.
  Tensor constant_of(Var var, const TensorDesc& desc) const {
    const Tensor& value = schedule_.storage(var).constant();
    return value ? Tensor(desc, value.storage()) : Tensor();
  }

  void track_rectified(const Node& node, dnn::Problem& problem) {
    const auto is_rectified = [&](Var input) { return rectified_.contains(schedule_.storage(input).id()); };
    problem.has_rectified_input = !node.inputs.empty() && is_rectified(node.inputs[0]);
    const bool only_moves = problem.op == "Concat" || problem.op == "Transpose";
    if (only_moves ? std::ranges::all_of(node.inputs, is_rectified) : dnn::rectifies(problem))
      rectified_.insert(node.output().id());
  }

  dnn::Problem problem_of(const Node& node) {
    dnn::Problem problem{.op = node.type->name,
                         .param = node.param,
                         .dims = to_shape(evaluate_(node.dims)).value(),
                         .device = &model_.device()};
    for (Var input : node.inputs) {
      problem.inputs.push_back(desc_of(input));
      problem.constants.push_back(constant_of(input, problem.inputs.back()));
    }
    for (Var output : node.outputs()) problem.outputs.push_back(desc_of(output));
    if (model_.device().is_host()) track_rectified(node, problem);
    return problem;
  }

  // Whether `next` reads the result of `node` as input 0, and as no other.
  bool feeds(const Node& node, const Node& next) const {
    const Var link = node.output();
    const auto reads_link = [&](Var input) { return schedule_.storage(input) == link; };
    return node.output_types.size() == 1 && !next.inputs.empty() && next.inputs[0] == link &&
           std::ranges::count_if(next.inputs, reads_link) == 1;
  }

  static Vars results_of(const Step& step) {
    Vars results = step.node->outputs();
    if (step.kept) results.insert(results.begin(), step.nodes[*step.kept]->output());
    return results;
  }

  // Fusing is a rule, so nodes that ask for timing stay apart. It extends the step's parts.
  Choice choose_fused(Step& step, Nodes nodes) {
    uint64_t workspace_limit = UINT64_MAX;
    std::vector<dnn::Problem> chain = step.parts;
    std::optional<size_t> kept;  // One result that is read beyond the node after it.
    for (size_t i = 0; i < std::min(nodes.size(), kLongestChain); ++i) {
      const ExecutionPolicy& policy = nodes[i]->origin.policy;
      if (!has(policy, Strategy::Heuristic) || (i > 0 && !feeds(*nodes[i - 1], *nodes[i]))) break;
      if (i > 0 && !schedule_.dies_at(nodes[i - 1]->output(), *nodes[i])) {
        if (kept) break;
        kept = i - 1;
      }
      workspace_limit = std::min(workspace_limit, policy.workspace_limit);
      if (i > 0) chain.push_back(problem_of(*nodes[i]));
    }
    const dnn::Device& device = model_.device();
    dnn::Fusion fusion = kept ? device.fuse_keeping(chain, *kept) : dnn::Fusion();
    if (kept && !fusion.kernel) chain.resize(*std::exchange(kept, std::nullopt) + 1);
    if (!kept && chain.size() > 1) fusion = device.fuse(chain);
    if (!fusion.kernel || static_cast<uint64_t>(fusion.kernel->workspace_bytes()) > workspace_limit)
      return {};
    step.parts.assign(chain.begin(), chain.begin() + static_cast<int64_t>(fusion.length));
    step.kept = kept;
    return {fusion.algorithm, std::move(fusion.kernel)};
  }

  // Takes the first node, and any after it that fuse with it. Gives their count.
  size_t add_step(Nodes nodes) {
    Step step{.parts = {problem_of(*nodes[0])}};
    const bool has_work =
        std::ranges::any_of(step.parts[0].outputs, [](const TensorDesc& desc) { return desc.count() > 0; });
    if (has_work) {
      Choice choice = choose_fused(step, nodes);
      if (!choice.kernel)
        choice = choose_algorithm(step.parts[0], nodes[0]->origin.policy, model_.algorithm_cache(), stream_);
      step.algorithm = choice.algorithm;
      step.kernel = std::move(choice.kernel);
    }
    nodes = nodes.first(step.parts.size());
    step.nodes.assign(nodes.begin(), nodes.end());
    step.node = nodes.back();
    step.problem = joined(step.parts);
    if (step.kept)
      step.problem.outputs.insert(step.problem.outputs.begin(), step.parts[*step.kept].outputs[0]);
    if (has_work) {
      // Before the kernel prepares anything in proportion to it.
      model_.device().budget().require_within_limit(step.kernel->workspace_bytes(), "its workspace");
      step.input_addresses = weights_.prepare(*step.kernel, step.problem);
      step.output_addresses.resize(step.problem.outputs.size());
      report_if_slow(step);
    }
    StepOrder::Accesses accesses = lay_out(step);
    if (has_work && !model_.device().is_host()) step.after = order_.add(std::move(accesses));
    if (has_work) plan_.steps.push_back(std::move(step));
    return nodes.size();
  }

  // A storage outside the arena counts as one byte of its own.
  StepOrder::Access access_to(size_t storage, bool writes) const {
    const auto block = blocks_.find(storage);
    if (block == blocks_.end()) return {-1 - static_cast<int64_t>(storage), 1, writes};
    return {block->second.offset, block->second.bytes, writes};
  }

  StepOrder::Accesses lay_out(Step& step) {
    StepOrder::Accesses accesses;
    for (const Node* node : step.nodes) {
      for (Var input : node->inputs) {
        step.inputs.push_back(schedule_.storage(input).id());
        accesses.push_back(access_to(step.inputs.back(), false));
      }
    }
    for (Var output : results_of(step)) {
      step.outputs.push_back(output.id());
      if (!schedule_.output_holding(output)) place(step, output);
      accesses.push_back(access_to(output.id(), true));
    }
    const ArenaPlanner::Block workspace = arena_.allocate(step.kernel ? step.kernel->workspace_bytes() : 0);
    step.workspace_offset = workspace.offset;
    if (step.problem.outputs[0].bytes() > kLargestSharing) accesses.push_back(kWholeDevice);
    accesses.push_back({workspace.offset, workspace.bytes, true});
    release(workspace);
    for (const Node* node : step.nodes) {
      for (Var input : node->inputs) release_if_dead(schedule_.storage(input), *node);
    }
    for (Var output : step.node->outputs()) release_if_dead(output, *step.node);
    for (; !resting_.empty() && resting_.front().until <= plan_.steps.size(); resting_.pop_front())
      arena_.release(resting_.front().block);
    return accesses;
  }

  // A step that reuses memory waits for those that had it, so on a GPU small blocks rest for a while.
  void release(ArenaPlanner::Block block) {
    constexpr size_t kRestingSteps = 8;
    if (model_.device().is_host() || block.bytes > kLargestSharing) return arena_.release(block);
    resting_.push_back({block, plan_.steps.size() + kRestingSteps});
  }

  // An input whose memory output 0 can take over.
  std::optional<size_t> reusable_storage(const Step& step) const {
    if (!step.kernel || step.nodes.size() > 1) return std::nullopt;
    const auto may_overwrite = [&](size_t input) {
      return step.kernel->may_overwrite(input) &&
             step.problem.inputs[input].bytes() == step.problem.outputs[0].bytes();
    };
    for (size_t input = 0; input < step.inputs.size(); ++input) {
      const size_t storage = step.inputs[input];
      bool reusable = blocks_.contains(storage) &&
                      schedule_.dies_at(schedule_.storage(step.node->inputs[input]), *step.node);
      for (size_t other = 0; reusable && other < step.inputs.size(); ++other) {
        reusable = may_overwrite(input) && (step.inputs[other] != storage || may_overwrite(other));
      }
      if (reusable) return storage;
    }
    return std::nullopt;
  }

  void place(const Step& step, Var output) {
    const std::optional<size_t> reused = output.index == 0 ? reusable_storage(step) : std::nullopt;
    const ArenaPlanner::Block block =
        reused ? blocks_.extract(*reused).mapped() : arena_.allocate(desc_of(output).bytes());
    blocks_[output.id()] = block;
    plan_.placements.push_back({output.id(), block.offset});
  }

  void release_if_dead(Var storage, const Node& node) {
    if (schedule_.dies_at(storage, node) && blocks_.contains(storage.id())) {
      release(blocks_.extract(storage.id()).mapped());
    }
  }

  void keep_resident(Var var) {
    const Var storage = schedule_.storage(var);
    if (storage.constant()) plan_.residents.push_back({storage.id(), weights_.unpacked(storage.constant())});
  }

  void add_results(const Schedule::Stage& stage) {
    const auto in_stage = [&](Var var) {
      return var.node->id >= stage.front()->id && var.node->id <= stage.back()->id;
    };
    const std::vector<Output>& outputs = schedule_.results();
    for (size_t index = 0; index < outputs.size(); ++index) {
      const Var var = outputs[index].var;
      const Var storage = schedule_.storage(var);
      if (in_stage(var)) {
        plan_.results.push_back({index, desc_of(var)});
        keep_resident(var);
      } else if (in_stage(storage) && schedule_.output_holding(storage) == index) {
        plan_.results.push_back({index, desc_of(storage)});
      }
    }
  }

  void report_if_slow(const Step& step) {
    const auto is_heavy = [](const TensorDesc& desc) { return desc.count() >= kHeavyElements; };
    const dnn::Problem& problem = step.problem;
    if (!step.algorithm->naive || model_.device().algorithms().front().naive) return;
    if (std::ranges::none_of(problem.inputs, is_heavy) && std::ranges::none_of(problem.outputs, is_heavy))
      return;
    const std::string message = fmt::format("{} on ({}) runs on the slow {} loops", describe(*step.node),
                                            join(problem.inputs), step.algorithm->name);
    is_first_slow_use(problem.op) ? log::warning(message) : log::info(message);
  }

  const Model& model_;
  const Schedule& schedule_;
  WeightCache::Collector& weights_;
  dnn::Stream& stream_;
  Substitution evaluate_;
  ArenaPlanner arena_;
  std::unordered_map<size_t, ArenaPlanner::Block> blocks_;
  std::set<size_t> rectified_;  // Storages.
  std::deque<RestingBlock> resting_;
  StepOrder order_;
  Plan plan_;
};

}  // namespace

Plan make_plan(const Model& model, size_t stage, std::span<const int64_t> symbol_values,
               WeightCache::Collector& weights, dnn::Stream& stream, const Progress& progress) {
  const ForkGuard guard;  // Kernels fill their static tables on first use.
  return Planner(model, symbol_values, weights, stream).plan(model.schedule().stages()[stage], progress);
}

}  // namespace graven::runtime
