#pragma once

#include <span>
#include <vector>

#include "runtime/frame.h"
#include "runtime/state_store.h"

namespace graven::runtime {

// One thread's state for running a Model: bound inputs, plans, the arena, the outputs and the states.
// A run on shapes that it has seen allocates nothing, and a failed run leaves it usable.
class Context {
 public:
  using View = runtime::View;

  explicit Context(ModelPtr model, Progress progress = {});
  // For another entry point of the same file. The two share their states and their stream, so they must not
  // run at the same time.
  Context(ModelPtr model, const Context& sibling);

  const Model& model() const { return *model_; }
  const ModelPtr& shared_model() const { return model_; }
  dnn::Stream& stream() { return *stream_; }

  // The data is not copied: it must stay valid for as long as runs use it. Here and for outputs, memory
  // that the device does not reach is copied to or from the device on each run.
  void set_input(size_t index, DType dtype, std::span<const int64_t> shape, const void* data);
  void set_input(size_t index, const Tensor& value) {
    set_input(index, value.dtype(), value.shape(), value.data());
  }
  // Later runs write the output to the caller's memory. Null goes back to the context's own, on the host.
  void set_output_buffer(size_t index, void* data, int64_t capacity);
  // Runs ask it for the buffer of each output, once they know its shape. It replaces all buffers that were
  // set, and an empty one goes back to the context's own memory.
  using OutputAllocator = std::function<void*(size_t index, const TensorDesc& desc)>;
  void set_output_allocator(OutputAllocator allocate);

  // Does the work of a first run, as far as the input shapes decide it, without running.
  void prepare();
  void run();
  void run(Observer observer);
  // Makes the run that is under way fail soon. This alone may be called from another thread.
  void cancel() { run_.is_cancelled = true; }
  // As in Run.
  void after_each_body(decltype(Run::after_body) action) { run_.after_body = std::move(action); }
  void between_iterations(std::function<void()> action) { run_.between_iterations = std::move(action); }

  // Valid until the next run, in which it may serve as an input.
  const View& output(size_t index) const;
  // The same, but valid for good: later runs leave it alone. It is copied only out of a far larger buffer.
  Tensor share_output(size_t index) const;

  // As the last successful run left them.
  StateStore& states() { return *states_; }
  const StateStore& states() const { return *states_; }

  int64_t arena_bytes() const { return frame_.arena_bytes(); }

 private:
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

  void enter_frame();
  void give_states();
  TensorDesc starting_desc(const Node& state) const;
  const void* reachable_data(InputSlot& slot);
  void place_output(size_t index, const TensorDesc& desc);
  void place_state(size_t index, const TensorDesc& desc);
  size_t place_of_state(size_t result) const;
  bool overlaps_input(const void* data, int64_t bytes) const;
  void enter_stages(size_t count, FunctionRef<void()> run_stage);
  void try_stages(size_t count, FunctionRef<void()> run_stage);
  void release_memory();
  void run_stages(const Observer* observer);
  void deliver_outputs();
  Tensor copy_to_host(const TensorDesc& desc, const void* data) const;

  ModelPtr model_;
  std::shared_ptr<dnn::Stream> stream_;
  std::shared_ptr<StateStore> states_;
  Run run_;
  Frame frame_{*model_, run_};
  std::vector<InputSlot> inputs_{model_->graph().inputs().size()};
  std::vector<View> given_{model_->schedule().given().size()};
  std::vector<OutputSlot> outputs_{model_->graph().outputs().size()};
  std::vector<size_t> state_places_ = model_->module().places_of_states(model_->graph());
  // For each result after the outputs.
  std::vector<View> new_states_{model_->schedule().results().size() - outputs_.size()};
  OutputAllocator allocate_output_;
  bool has_results_ = false;
};

}  // namespace graven::runtime
