#include "runtime/planning/plan_memory.h"
#include <deque>
#include <unordered_map>
#include "runtime/owned_buffer.h"

namespace graven::runtime {
namespace {

using Block = ArenaPlanner::Block;

class MemoryPlanner {
 public:
  MemoryPlanner(const Model& model, const Steps& steps, const MemoryLayout* outgrown)
      : schedule_(model.schedule()),
        is_host_(model.device().is_host()),
        steps_(steps),
        leaves_room_(outgrown != nullptr),
        layout_{.aliases = find_aliases(model, steps)} {
    for (const Alias& alias : layout_.aliases) roots_[alias.storage] = root_of(alias.within);
    for (size_t index = 0; index < steps.size(); ++index) {
      const Wiring& wiring = *steps[index].wiring;
      for (size_t storage : wiring.inputs) last_use_[root_of(storage)] = index;
      for (size_t output = 0; output < wiring.outputs.size(); ++output) {
        const size_t storage = wiring.outputs[output];
        last_use_[root_of(storage)] = index;
        if (!roots_.contains(storage) && !schedule_.output_holding(storage))
          unplaced_[storage] = {storage, {}, index, output};
      }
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
    mark_moves_done_by_aliases();
    hand_out_row_strides();
    return std::move(layout_);
  }

 private:
  struct RestingBlock {
    Block block;
    size_t until;  // A step.
  };

  // The storage that has the memory.
  size_t root_of(size_t storage) const {
    const auto found = roots_.find(storage);
    return found != roots_.end() ? found->second : storage;
  }

  bool dies_at(size_t root, size_t step) const {
    return blocks_.contains(root) && last_use_.at(root) == step && !schedule_.outlives_stage(root);
  }

  Block allocate(const Wiring& wiring, int64_t bytes, int64_t earlier_bytes) {
    const bool may_grow = leaves_room_ && wiring.has_variable_size;
    return arena_.allocate(may_grow ? std::max(with_room_to_grow(bytes), earlier_bytes) : bytes);
  }

  // When the first tensor within it is written.
  void place_root(size_t root) {
    const auto unplaced = unplaced_.extract(root);
    if (!unplaced) return;
    MemoryLayout::Placement& placed = layout_.placements.emplace_back(unplaced.mapped());
    const Step& writer = steps_[placed.step];
    placed.block = allocate(*writer.wiring, writer.bound->output_bytes[placed.output], earlier_bytes_[root]);
    blocks_[root] = placed.block;
  }

  void place(size_t index) {
    const Wiring& wiring = *steps_[index].wiring;
    for (size_t storage : wiring.outputs) place_root(root_of(storage));
    const Block workspace =
        allocate(wiring, steps_[index].bound->workspace_bytes, earlier_workspaces_[&wiring]);
    layout_.slots.push_back({&wiring, workspace});

    release(workspace, index);
    for (const std::vector<size_t>* storages : {&wiring.inputs, &wiring.outputs}) {
      for (size_t storage : *storages) {
        const size_t root = root_of(storage);
        if (dies_at(root, index)) release(blocks_.extract(root).mapped(), index);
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

  void mark_moves_done_by_aliases() {
    std::vector<size_t> placed_inputs(steps_.size());
    for (const Alias& alias : layout_.aliases) {
      MemoryLayout::Slot& slot = layout_.slots[alias.step];
      if (alias.kind != Alias::Kind::Overwritten)
        slot.is_done_by_aliases = ++placed_inputs[alias.step] == slot.wiring->inputs.size();
    }
  }

  void hand_out_row_strides() {
    for (const Alias& alias : layout_.aliases) {
      for (size_t user : alias.users) {
        MemoryLayout::Slot& slot = layout_.slots[user];
        (slot.wiring->outputs[0] == alias.storage ? slot.row_strides.output : slot.row_strides.input) =
            alias.row_stride;
      }
    }
  }

  const Schedule& schedule_;
  bool is_host_;
  const Steps& steps_;
  bool leaves_room_;
  // By storage.
  std::unordered_map<size_t, size_t> roots_, last_use_;
  std::unordered_map<size_t, MemoryLayout::Placement> unplaced_;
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
    if (!is_known(index) && steps[index].bound->workspace_bytes > slots[index].workspace.bytes) return false;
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
