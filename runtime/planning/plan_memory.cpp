#include "runtime/planning/plan_memory.h"
#include <deque>
#include <unordered_map>
#include "runtime/owned_buffer.h"

namespace graven::runtime {
namespace {

using Block = ArenaPlanner::Block;

// Whether output 0 may share the memory of this input, however often the step reads that.
bool may_overwrite(const Step& step, size_t input) {
  const BoundKernel& bound = *step.bound;
  if (!bound.kernel || bound.fusion) return false;
  const std::vector<size_t>& storages = step.wiring->inputs;
  for (size_t other = 0; other < storages.size(); ++other) {
    if (storages[other] != storages[input]) continue;
    if (!bound.kernel->may_overwrite(other) || bound.problem.inputs[other].bytes() != bound.output_bytes[0])
      return false;
  }
  return true;
}

class MemoryPlanner {
 public:
  MemoryPlanner(const Model& model, const Steps& steps, const MemoryLayout* outgrown)
      : schedule_(model.schedule()),
        is_host_(model.device().is_host()),
        steps_(steps),
        leaves_room_(outgrown != nullptr) {
    for (size_t index = 0; index < steps.size(); ++index) {
      for (size_t storage : steps[index].wiring->inputs) last_use_[storage] = index;
      for (size_t storage : steps[index].wiring->outputs) last_use_[storage] = index;
    }
    if (outgrown == nullptr) return;
    for (const MemoryLayout::Placement& placed : outgrown->placements)
      earlier_bytes_[placed.storage] = placed.block.bytes;
    for (const MemoryLayout::Slot& slot : outgrown->slots)
      earlier_workspaces_[slot.wiring] = slot.workspace.bytes;
  }

  MemoryLayout plan() {
    for (size_t index = 0; index < steps_.size(); ++index) place(index);
    layout_.arena_bytes = arena_.total_bytes();
    return std::move(layout_);
  }

 private:
  struct RestingBlock {
    Block block;
    size_t until;  // A step.
  };

  bool dies_at(size_t storage, size_t step) const {
    return blocks_.contains(storage) && last_use_.at(storage) == step && !schedule_.outlives_stage(storage);
  }

  std::optional<size_t> overwritable_input(size_t index) const {
    const Step& step = steps_[index];
    if (schedule_.output_holding(step.wiring->outputs[0])) return std::nullopt;
    for (size_t input = 0; input < step.wiring->inputs.size(); ++input) {
      if (dies_at(step.wiring->inputs[input], index) && may_overwrite(step, input)) return input;
    }
    return std::nullopt;
  }

  Block allocate(const Wiring& wiring, int64_t bytes, int64_t earlier_bytes) {
    const bool may_grow = leaves_room_ && wiring.has_variable_size;
    return arena_.allocate(may_grow ? std::max(with_room_to_grow(bytes), earlier_bytes) : bytes);
  }

  void place(size_t index) {
    const Wiring& wiring = *steps_[index].wiring;
    const BoundKernel& bound = *steps_[index].bound;
    const std::optional<size_t> overwritten = overwritable_input(index);
    for (size_t output = 0; output < wiring.outputs.size(); ++output) {
      const size_t storage = wiring.outputs[output];
      if (schedule_.output_holding(storage)) continue;
      const Block block = output == 0 && overwritten
                              ? blocks_.extract(wiring.inputs[*overwritten]).mapped()
                              : allocate(wiring, bound.output_bytes[output], earlier_bytes_[storage]);
      blocks_[storage] = block;
      layout_.placements.push_back({storage, block, index, output});
    }
    const Block workspace = allocate(wiring, bound.workspace_bytes, earlier_workspaces_[&wiring]);
    layout_.slots.push_back({&wiring, workspace, overwritten});

    release(workspace, index);
    for (const std::vector<size_t>* storages : {&wiring.inputs, &wiring.outputs}) {
      for (size_t storage : *storages) {
        if (dies_at(storage, index)) release(blocks_.extract(storage).mapped(), index);
      }
    }
    for (; !resting_.empty() && resting_.front().until <= index; resting_.pop_front())
      arena_.release(resting_.front().block);
  }

  // A step that reuses memory waits for those that had it, so on a GPU small blocks rest for a while.
  void release(Block block, size_t step) {
    constexpr size_t kRestingSteps = 8;
    if (is_host_ || block.bytes > kLargestSharing) return arena_.release(block);
    resting_.push_back({block, step + kRestingSteps});
  }

  const Schedule& schedule_;
  bool is_host_;
  const Steps& steps_;
  bool leaves_room_;
  // By storage.
  std::unordered_map<size_t, size_t> last_use_;
  std::unordered_map<size_t, Block> blocks_;
  std::unordered_map<size_t, int64_t> earlier_bytes_;
  std::unordered_map<const Wiring*, int64_t> earlier_workspaces_;
  std::deque<RestingBlock> resting_;
  ArenaPlanner arena_;
  MemoryLayout layout_;
};

}  // namespace

bool MemoryLayout::fits(const Steps& steps, const Steps& fitting) const {
  if (!std::ranges::equal(slots, steps, {}, &Slot::wiring, &Step::wiring)) return false;
  const auto is_known = [&](size_t step) {
    return !fitting.empty() && fitting[step].bound == steps[step].bound;
  };
  for (size_t index = 0; index < slots.size(); ++index) {
    if (is_known(index)) continue;
    const Slot& slot = slots[index];
    if (steps[index].bound->workspace_bytes > slot.workspace.bytes) return false;
    if (slot.overwritten && !may_overwrite(steps[index], *slot.overwritten)) return false;
  }
  return std::ranges::all_of(placements, [&](const Placement& placed) {
    return is_known(placed.step) ||
           steps[placed.step].bound->output_bytes[placed.output] <= placed.block.bytes;
  });
}

MemoryLayout plan_memory(const Model& model, const Steps& steps, const MemoryLayout* outgrown) {
  return MemoryPlanner(model, steps, outgrown).plan();
}

}  // namespace graven::runtime
