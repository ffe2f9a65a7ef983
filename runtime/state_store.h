#pragma once

#include "runtime/owned_buffer.h"
#include "runtime/view.h"

namespace graven::runtime {

// One copy of a module's states, in the device's memory. They go by their places in the module.
//
// A run writes a new value into a second buffer, or beyond the end of a cache. Only `commit` makes it count,
// by swapping the buffers or noting the new length, so a run that fails changes nothing.
class StateStore {
 public:
  // The model is any entry point of the module.
  StateStore(ModelPtr model, dnn::Stream& stream);

  // Back to what the file starts from.
  void reset();
  // The positions that the caches hold.
  int64_t length() const;
  // Forgets all but the first positions. Refuses if a state remembers the others.
  void cut(int64_t length);
  void copy_from(const StateStore& other);

  // A copy on the host, as a node would hold it. Empty for a state that no run has given a value.
  Tensor stored(size_t state) const;
  // Likewise, but with its axes as the source model has them.
  Tensor value(size_t state) const;
  // From such values, by name. An empty one takes its state back to having none. If one does not fit, nothing
  // is set.
  void set_values(const std::map<std::string, Tensor>& values);

  // A run calls these, in this order.
  void begin();
  bool has_value(size_t state) const { return slots_[state].has_value; }
  void start_from_zeros(size_t state, const TensorDesc& desc);
  const View& current(size_t state) const { return slots_[state].view; }
  void* room_for_next(size_t state, int64_t bytes);
  // If `past` is a cache's whole value, gives its memory with room for so many bytes, once in a run; else
  // null. Where that has moved, the old memory lasts until the run ends, unless `may_free`.
  void* extend(const View& past, int64_t bytes, bool may_free);
  // The value is copied unless it lies in memory from above.
  void propose(size_t state, const View& value);
  void commit();

  void release_spare_memory();

 private:
  struct Slot {
    View view;  // Of `buffer`.
    bool has_value = false;
    OwnedBuffer buffer, next;
    // Of the run under way.
    View proposed;
    bool is_proposed = false, is_extended = false;
  };

  const std::vector<Module::State>& states() const { return model_->module().states(); }
  bool is_cache(size_t state) const { return states()[state].form.kind == schema::StateKind::Cache; }
  // Puts these values in place of all that are not null, or fails and changes none.
  void replace(const std::vector<std::optional<View>>& values);

  ModelPtr model_;
  dnn::Stream& stream_;
  std::vector<Slot> slots_;
  std::vector<OwnedBuffer> outgrown_;
};

// The graph with these values, in order, as the ones that its states start from.
GraphPtr with_states(const Graph& graph, const Tensors& values);

}  // namespace graven::runtime
