#include "runtime/plan.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/log.h"
#include "runtime/arena_planner.h"

namespace graven::runtime {
namespace {

// From this many elements on, plain loops are slow enough to tell the user.
constexpr int64_t kHeavyElements = 1 << 16;

class Planner {
 public:
  Planner(const Model& model, std::span<const int64_t> symbol_values, dnn::Stream& stream)
      : model_(model), schedule_(model.schedule()), stream_(stream) {
    plan_.symbol_values.assign(symbol_values.begin(), symbol_values.end());
    for (size_t i = 0; i < symbol_values.size(); ++i)
      evaluate_.bind(schedule_.symbols()[i], symbol_values[i]);
  }

  Plan plan(const Schedule::Stage& stage, const Progress& progress) {
    // All checks come first, so that a refused input costs no packing.
    for (const Node* node : stage) with_context([&] { return describe(*node); }, [&] { check(*node); });
    for (const Node* node : stage) {
      if (computes(*node)) with_context([&] { return describe(*node); }, [&] { add_step(*node); });
      if (computes(*node) && progress) progress(*node);
      if (node->type->role == Role::BindsSymbol) keep_resident(node->inputs[0]);
    }
    add_results(stage);
    plan_.arena_bytes = arena_.total_bytes();
    return std::move(plan_);
  }

 private:
  TensorDesc desc_of(Var var) { return {var.dtype(), to_shape(evaluate_(var.shape())).value()}; }

  // The shape rule runs again, now that nothing is symbolic.
  void check(const Node& node) {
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
    return problem;
  }

  void add_step(const Node& node) {
    Step step{.node = &node, .problem = problem_of(node)};
    const bool has_work =
        std::ranges::any_of(step.problem.outputs, [](const TensorDesc& desc) { return desc.count() > 0; });
    if (has_work) {
      Choice choice = choose_algorithm(step.problem, node.origin.policy, model_.algorithm_cache(), stream_);
      step.algorithm = choice.algorithm;
      step.kernel = std::move(choice.kernel);
      step.input_addresses = model_.weights().prepare(*step.kernel, step.problem, stream_);
      step.output_addresses.resize(node.output_types.size());
      report_if_slow(step);
    }
    for (Var input : node.inputs) step.inputs.push_back(schedule_.storage(input).id());
    for (Var output : node.outputs()) {
      step.outputs.push_back(output.id());
      if (!schedule_.output_holding(output)) place(step, output);
    }
    const ArenaPlanner::Block workspace = arena_.allocate(has_work ? step.kernel->workspace_bytes() : 0);
    step.workspace_offset = workspace.offset;
    arena_.release(workspace);
    for (Var input : node.inputs) release_if_dead(schedule_.storage(input), node);
    for (Var output : node.outputs()) release_if_dead(output, node);
    if (has_work) plan_.steps.push_back(std::move(step));
  }

  // An input whose memory output 0 can take over.
  std::optional<size_t> reusable_storage(const Step& step) const {
    const auto may_overwrite = [&](size_t input) {
      return step.kernel->may_overwrite(input) &&
             step.problem.inputs[input].bytes() == step.problem.outputs[0].bytes();
    };
    for (size_t input = 0; step.kernel && input < step.inputs.size(); ++input) {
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
    const ArenaPlanner::Block block = reused ? blocks_.extract(*reused).mapped()
                                             : arena_.allocate(step.problem.outputs[output.index].bytes());
    blocks_[output.id()] = block;
    plan_.placements.push_back({output.id(), block.offset});
  }

  void release_if_dead(Var storage, const Node& node) {
    if (schedule_.dies_at(storage, node) && blocks_.contains(storage.id())) {
      arena_.release(blocks_.extract(storage.id()).mapped());
    }
  }

  void keep_resident(Var var) {
    const Var storage = schedule_.storage(var);
    if (storage.constant())
      plan_.residents.push_back({storage.id(), model_.weights().unpacked(storage.constant(), stream_)});
  }

  void add_results(const Schedule::Stage& stage) {
    const auto in_stage = [&](Var var) {
      return var.node->id >= stage.front()->id && var.node->id <= stage.back()->id;
    };
    const std::vector<Output>& outputs = model_.graph().outputs();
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
    reported_.insert(problem.op).second ? log::warning(message) : log::info(message);
  }

  const Model& model_;
  const Schedule& schedule_;
  dnn::Stream& stream_;
  Substitution evaluate_;
  ArenaPlanner arena_;
  std::unordered_map<size_t, ArenaPlanner::Block> blocks_;
  std::set<std::string_view> reported_;
  Plan plan_;
};

}  // namespace

Plan make_plan(const Model& model, size_t stage, std::span<const int64_t> symbol_values, dnn::Stream& stream,
               const Progress& progress) {
  return Planner(model, symbol_values, stream).plan(model.schedule().stages()[stage], progress);
}

}  // namespace graven::runtime
