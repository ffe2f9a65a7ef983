#pragma once

#include <memory>

#include "runtime/growing_stage.h"
#include "runtime/owned_buffer.h"
#include "runtime/planning/planner.h"
#include "runtime/run.h"
#include "runtime/symbol_values.h"

namespace graven::runtime {

class Control;

// Gives the memory in which a result of this type is wanted, or null if anywhere will do.
using ResultPlacer = FunctionRef<void*(size_t result, const TensorDesc& desc)>;

// What it takes to run one graph, stage by stage: the values of its symbols, its plans, its arenas, and the
// address of each storage. Its owner provides what is given, and the memory for the results.
class Frame {
 public:
  Frame(const Model& model, Run& run);
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame();

  const SymbolValues& symbols() const { return symbols_; }
  void*& address_of(Var storage) { return addresses_[storage.id()]; }

  // Begins a run on the values of Schedule::given(), which the device reaches. Their shapes bind symbols, and
  // must agree with each other. They must stay as they are for the run. A body takes the symbols that it
  // shares from the frame around it.
  void enter(std::span<const View> inputs, const Frame* outer = nullptr);
  // Runs the node that opens the stage, finds or makes the stage's plan, and places its tensors. The plan's
  // weights stay until `leave`. An If asks `place` about those of its results that are also the graph's.
  const Plan& enter_stage(size_t stage, ResultPlacer place);
  // Gives a result of that stage its memory: the state's own if it appends to one, else what `elsewhere`
  // gives.
  void* place_result(Var storage, int64_t bytes, FunctionRef<void*()> elsewhere);
  // Runs the stage that was entered last, once its results have addresses.
  void run_stage();
  // While the device works: makes the next plan of a stage whose shapes grow, and revises its recording.
  void look_ahead(size_t stage);
  void leave();

  // Shows a variable of a stage that has run.
  void view(Var var, View& result) const;

  void release_memory();
  int64_t arena_bytes() const;

 private:
  struct StageState {
    std::unique_ptr<Control> control;  // If an If or a While opens it.
    std::unique_ptr<Planner> planner;
    Plan* plan = nullptr;
    WeightCache::Pin weights;
    OwnedBuffer arena;
    GrowingStage growing;
  };

  void bind_input(size_t index);
  void check_input(size_t index) const;
  void* extend_state(Var storage, int64_t bytes);
  void bind_from_data(const Node& binder);
  void run_control(const Node& node, size_t stage, ResultPlacer place);
  void place_aliases(const Plan& plan);
  void run_step(const StageState& state, const Plan& plan, size_t index);
  void run_steps();
  void run_growing_stage();
  dnn::Recording* revise(StageState& state, const Plan& plan);
  void note_addresses();
  dnn::RecordingPtr record(dnn::RecordingPtr outdated);

  const Model& model_;
  Run& run_;
  std::vector<StageState> stages_;
  size_t stage_ = 0;  // The one entered last.
  std::span<const View> given_inputs_;
  SymbolValues symbols_;
  Shape read_values_;
  View past_;
  std::vector<void*> used_addresses_;
  std::vector<void*> addresses_;  // By the id of the variable that owns the storage.
  // Of the step that runs.
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
};

}  // namespace graven::runtime
