#pragma once

#include <memory>
#include "runtime/owned_buffer.h"
#include "runtime/planning/planner.h"

namespace graven::runtime {

// What it takes to run one graph, stage by stage: the values of its symbols, its plans, its arenas, and the
// address of each storage. Its owner provides the inputs, the states and the memory for the results.
class Frame {
 public:
  // Called in place of each step that has work to do; it must call `run_step`.
  using Observer = FunctionRef<void(const Step& step, FunctionRef<void()> run_step)>;

  Frame(const Model& model, dnn::Stream& stream, Progress progress);

  // The owner sets those of the inputs before stage 0. Each later stage adds one.
  Shape& symbol_values() { return symbol_values_; }
  const Shape& symbol_values() const { return symbol_values_; }
  void*& address_of(Var storage) { return addresses_[storage.id()]; }

  // Finds or makes the stage's plan, and places its tensors. The plan's weights stay until `leave`.
  const Plan& enter_stage(size_t stage);
  // These run the stage that was entered last, once its results have addresses.
  void run_stage();
  void run_stage(Observer observer);
  void leave();

  void release_memory();
  int64_t arena_bytes() const;

 private:
  struct StageState {
    std::unique_ptr<Planner> planner;
    Plan* plan = nullptr;
    WeightCache::Pin weights;
    OwnedBuffer arena;
  };

  void bind_data_symbol(const Node& binder);
  void run_step(size_t index);
  void note_addresses();
  void record();

  const Model& model_;
  dnn::Stream& stream_;
  Progress progress_;
  std::vector<StageState> stages_;
  size_t stage_ = 0;  // The one entered last.
  Shape symbol_values_;
  std::vector<void*> addresses_;  // By the id of the variable that owns the storage.
  // Of the step that runs.
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
};

}  // namespace graven::runtime
