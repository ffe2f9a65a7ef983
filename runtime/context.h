#pragma once

#include <list>
#include <span>
#include <vector>

#include "runtime/planning/plan.h"
#include "runtime/state_store.h"

namespace graven::runtime {

// One thread's state for running a Model: bound inputs, plans, the arena, the outputs and the states.
// A run on shapes that it has seen allocates nothing, and a failed run leaves it usable.
class Context {
 public:
  struct View {
    TensorDesc desc;
    const void* data = nullptr;
  };
  // Called in place of each step; it must call `run_step`.
  using Observer = FunctionRef<void(const Step& step, FunctionRef<void()> run_step)>;

  explicit Context(ModelPtr model, Progress progress = {});

  const Model& model() const { return *model_; }
  dnn::Stream& stream() { return *stream_; }

  // The data is not copied: it must stay valid for as long as runs use it. Here and for outputs, memory
  // that the device does not reach is copied to or from the device on each run.
  void set_input(size_t index, DType dtype, std::span<const int64_t> shape, const void* data);
  void set_input(size_t index, const Tensor& value) {
    set_input(index, value.dtype(), value.shape(), value.data());
  }
  // Later runs write the output to the caller's memory. Null goes back to the context's own, on the host.
  void set_output_buffer(size_t index, void* data, int64_t capacity);

  // Does the work of a first run, as far as the input shapes decide it, without running.
  void prepare();
  void run();
  void run(Observer observer);

  // Valid until the next run, in which it may serve as an input.
  const View& output(size_t index) const;
  // The same, but valid for good: later runs leave it alone. It is copied only out of a far larger buffer.
  Tensor share_output(size_t index) const;

  // Copies of the states as the last successful run left them, in the graph's order.
  Tensors states() const;

  int64_t arena_bytes() const;

 private:
  struct OwnedBuffer {
    Buffer memory;
    int64_t capacity = -1;
    dnn::MemoryBudget::Claim claim;  // Apart from the memory, since a shared output is the caller's.
  };
  struct InputSlot : View {
    bool is_set = false, is_reached = false;
    OwnedBuffer on_device;
  };
  struct OutputSlot : View {
    void* caller_data = nullptr;
    int64_t caller_capacity = 0;
    bool is_reached = false;
    OwnedBuffer own, spare, on_host;
  };
  struct StageState {
    std::list<Plan> plans;     // The most recently used first.
    WeightCache::Pin weights;  // Of the first plan, during a run.
    OwnedBuffer arena;
  };

  void bind_input_symbols();
  void check_input_shapes() const;
  void bind_data_symbol(const Node& binder);
  Plan& enter_stage(size_t stage);
  Plan& find_plan(size_t stage);
  std::byte* reserve(OwnedBuffer& buffer, int64_t bytes, std::string_view what, bool on_host = false) const;
  const void* reachable_data(InputSlot& slot);
  void place_output(size_t index, const TensorDesc& desc);
  bool overlaps_input(const void* data, int64_t bytes) const;
  void bind_steps(Plan& plan, std::byte* arena) const;
  void run_step(Step& step);
  void run_plan(Plan& plan);
  void enter_stages(size_t count, FunctionRef<void(Plan&)> run_plan);
  void try_stages(size_t count, FunctionRef<void(Plan&)> run_plan);
  void release_memory();
  void run_stages(FunctionRef<void(Plan&)> run_plan);
  void deliver_outputs();
  Tensor copy_to_host(const TensorDesc& desc, const void* data) const;

  ModelPtr model_;
  Progress progress_;
  std::unique_ptr<dnn::Stream> stream_;
  StateStore states_;
  std::vector<InputSlot> inputs_;
  std::vector<OutputSlot> outputs_;  // One per result: the new value of a state is an output into the store.
  std::vector<StageState> stages_;
  Shape symbol_values_;
  std::vector<void*> addresses_;  // By the id of the variable that owns the storage.
  bool has_results_ = false;
};

}  // namespace graven::runtime
