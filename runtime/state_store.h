#pragma once

#include "runtime/owned_buffer.h"
#include "runtime/view.h"

namespace graven::runtime {

// One copy of a module's states, in the device's memory. They go by their places in the module.
//
// A run writes a new value into a second buffer, or beyond the end of a cache. Only `commit` makes it count,
// by swapping the buffers or noting the new length, so a run that fails changes nothing. What a run may
// write over within a cache is copied first.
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
  struct Extension {
    int64_t bytes;      // That the cache will have.
    int64_t untouched;  // The positions that the run does not write over.
    bool may_free;      // Its old memory, if it moves. Else that lasts until the run ends.
  };
  // If `past` is a cache's whole value, gives its memory with enough room, once in a run; else null.
  void* extend(const View& past, const Extension& extension);
  // The value is copied unless it lies in memory from above.
  void propose(size_t state, const View& value);
  void commit();
  // In place of `commit`.
  void roll_back();

  void release_spare_memory();

 private:
  struct Slot {
    View view;  // Of `buffer`.
    bool has_value = false;
    OwnedBuffer buffer, next;
    // Of the run under way.
    View proposed;
    bool is_proposed = false, is_extended = false;
    OwnedBuffer saved;  // The last bytes of the value, as they were.
    int64_t saved_bytes = 0;
  };

  const std::vector<Module::State>& states() const { return model_->module().states(); }
  bool is_cache(size_t state) const { return states()[state].form.kind == schema::StateKind::Cache; }
  // By place, the new value of a state, or null for none.
  using Changes = std::map<size_t, std::optional<View>>;
  // It makes them all, or fails and makes none.
  void replace(const Changes& changes);
  void save_tail(Slot& slot, int64_t first_position);

  ModelPtr model_;
  dnn::Stream& stream_;
  std::vector<Slot> slots_;
  std::vector<OwnedBuffer> outgrown_;
  size_t last_extended_ = 0;
};

// The graph with these values, in order, as the ones that its states start from.
GraphPtr with_states(const Graph& graph, const Tensors& values);

}  // namespace graven::runtime
