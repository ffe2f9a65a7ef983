#include "runtime/state_store.h"

#include "graph/rewriter.h"

namespace graven::runtime {
namespace {

using schema::StateKind;

constexpr std::string_view kWhat = "the states";

// The axes before `split` trade places with those from there to before `end`.
Tensor rotated(const Tensor& value, int64_t split, int64_t end) {
  if (!value || split == 0 || split == end) return value;
  const std::span<const int64_t> extents(value.shape());
  const int64_t rows = element_count(extents.first(split));
  const int64_t columns = element_count(extents.subspan(split, end - split));
  const int64_t bytes = element_count(extents.subspan(end)) * size_of(value.dtype());
  Shape shape = value.shape();
  std::rotate(shape.begin(), shape.begin() + split, shape.begin() + end);
  return Tensor::build({value.dtype(), shape}, [&](void* data) {
    for (int64_t at = 0; bytes > 0 && at < rows * columns; ++at) {
      std::copy_n(value.data() + (at % rows * columns + at / rows) * bytes, bytes,
                  static_cast<std::byte*>(data) + at * bytes);
    }
  });
}

std::optional<View> view_of(const Tensor& value) {
  return value ? std::optional(View{value.desc(), value.data()}) : std::nullopt;
}

}  // namespace

StateStore::StateStore(ModelPtr model, dnn::Stream& stream)
    : model_(std::move(model)), stream_(stream), slots_(states().size()) {
  reset();
}

void StateStore::replace(const Changes& changes) {
  if (changes.empty()) return;
  stream_.enter([&] {
    begin();
    for (const auto& [state, value] : changes) {
      if (value) propose(state, *value);
    }
    stream_.synchronize();
    commit();
  });
  for (const auto& [state, value] : changes) {
    if (!value) slots_[state] = {};
  }
}

void StateStore::reset() {
  Changes changes;
  for (size_t state = 0; state < slots_.size(); ++state) changes[state] = view_of(states()[state].initial);
  replace(changes);
}

void StateStore::copy_from(const StateStore& other) {
  other.stream_.enter([&] { other.stream_.synchronize(); });
  Changes changes;
  for (size_t state = 0; state < slots_.size(); ++state)
    changes[state] = other.has_value(state) ? std::optional(other.current(state)) : std::nullopt;
  replace(changes);
}

int64_t StateStore::length() const {
  int64_t longest = 0;
  for (size_t state = 0; state < slots_.size(); ++state) {
    if (is_cache(state) && has_value(state)) longest = std::max(longest, current(state).desc.shape[0]);
  }
  return longest;
}

void StateStore::cut(int64_t length) {
  const int64_t held = this->length();
  bool has_cache = false;
  for (size_t state = 0; state < slots_.size(); ++state) {
    const std::string& name = states()[state].name;
    require(states()[state].form.kind != StateKind::Recurrent,
            "the state '{}' mixes all earlier runs, so it cannot be cut back; reset the context, or keep a "
            "clone of it",
            name);
    require(!is_cache(state) || !has_value(state) || current(state).desc.shape[0] == held,
            "the cache '{}' is shorter than another, so no one length says where to cut", name);
    has_cache |= is_cache(state);
  }
  require(has_cache, "the model has no cache to cut back; compile it as stateful");
  require(length >= 0 && length <= held, "the cache holds {} positions, so it cannot be cut to {}", held,
          length);
  for (size_t state = 0; state < slots_.size(); ++state) {
    if (!is_cache(state) || !has_value(state)) continue;
    slots_[state].view.desc.shape[0] = length;
    slots_[state].has_value = length > 0;  // An empty cache takes any batch.
  }
}

Tensor StateStore::stored(size_t state) const {
  if (!has_value(state)) return {};
  return Tensor::build(current(state).desc, [&](void* copy) {
    stream_.enter([&] {
      stream_.copy(copy, current(state).data, current(state).desc.bytes());
      stream_.synchronize();
    });
  });
}

Tensor StateStore::value(size_t state) const {
  return is_cache(state) ? rotated(stored(state), 1, states()[state].form.axis + 1) : stored(state);
}

void StateStore::set_values(const std::map<std::string, Tensor>& values) {
  Tensors as_stored(slots_.size());
  Changes changes;
  for (const auto& [name, value] : values) {
    const size_t place = model_->module().state_index(name);
    const Module::State& state = states()[place];
    if (!value) {
      require(state.is_carried, "the state '{}' needs a value", name);
      changes[place] = std::nullopt;
      continue;
    }
    const auto fits = [](int64_t extent, Dim dim) { return may_equal(extent, dim); };
    require(value.dtype() == state.type.dtype && std::ranges::equal(value.shape(), state.type.shape, fits),
            "the state '{}' is {}, not {}", name, state.type, value.desc());
    as_stored[place] = rotated(value, state.form.axis, state.form.axis + 1);
    changes[place] = view_of(as_stored[place]);
  }
  replace(changes);
}

void StateStore::begin() {
  outgrown_.clear();
  for (Slot& slot : slots_) {
    slot.is_proposed = slot.is_extended = false;
    slot.saved_bytes = 0;
  }
}

// Each buffer has a byte at least, so that its address tells it from all others.
void StateStore::start_from_zeros(size_t state, const TensorDesc& desc) {
  Slot& slot = slots_[state];
  void* data = slot.buffer.reserve(*model_, std::max<int64_t>(desc.bytes(), 1), kWhat);
  slot.view = {desc, data};
  if (desc.count() == 0) return;
  const Tensor zeros = Tensor::filled(desc, 0);
  stream_.copy(data, zeros.data(), desc.bytes());
  stream_.synchronize();
}

void* StateStore::room_for_next(size_t state, int64_t bytes) {
  return slots_[state].next.reserve(*model_, std::max<int64_t>(bytes, 1), kWhat);
}

void* StateStore::extend(const View& past, const Extension& extension) {
  // Caches are mostly extended in order, so the search starts at the last one.
  for (size_t tried = 0; tried < slots_.size() && current(last_extended_).data != past.data; ++tried)
    last_extended_ = (last_extended_ + 1) % slots_.size();
  if (slots_.empty()) return nullptr;
  Slot& slot = slots_[last_extended_];
  if (slot.view.data != past.data || !is_cache(last_extended_) || slot.view.desc != past.desc ||
      std::exchange(slot.is_extended, true))
    return nullptr;
  if (extension.bytes > slot.buffer.capacity) {
    OwnedBuffer outgrown =
        slot.buffer.grow(*model_, stream_, past.desc.bytes(), extension.bytes, "the cache");
    if (!extension.may_free) outgrown_.push_back(std::move(outgrown));
    slot.view.data = slot.buffer.memory.get();
  }
  save_tail(slot, std::max<int64_t>(extension.untouched, 0));
  return slot.buffer.memory.get();
}

void StateStore::save_tail(Slot& slot, int64_t first_position) {
  const int64_t positions = slot.view.desc.shape[0], whole = slot.view.desc.bytes();
  if (first_position >= positions) return;
  const int64_t bytes = whole / positions * (positions - first_position);
  stream_.copy(slot.saved.reserve(*model_, bytes, "the cache"), slot.buffer.memory.get() + whole - bytes,
               bytes);
  slot.saved_bytes = bytes;
}

void StateStore::roll_back() {
  for (Slot& slot : slots_) {
    const int64_t bytes = std::exchange(slot.saved_bytes, 0);
    if (bytes == 0) continue;
    stream_.copy(slot.buffer.memory.get() + slot.view.desc.bytes() - bytes, slot.saved.memory.get(), bytes);
    stream_.synchronize();
  }
}

void StateStore::propose(size_t state, const View& value) {
  Slot& slot = slots_[state];
  slot.proposed = value;
  slot.is_proposed = true;
  const auto lies_in = [&](const OwnedBuffer& buffer) {
    return buffer.memory && buffer.memory.get() == value.data;
  };
  require(slot.has_value || !lies_in(slot.buffer) || states()[state].form.kind != StateKind::Kept,
          "the state '{}' has no value yet; first take the branch that gives it", states()[state].name);
  if (lies_in(slot.buffer) || lies_in(slot.next)) return;
  void* next = room_for_next(state, value.desc.bytes());
  stream_.copy(next, value.data, value.desc.bytes());
  slot.proposed.data = next;
}

void StateStore::commit() {
  for (size_t state = 0; state < slots_.size(); ++state) {
    Slot& slot = slots_[state];
    slot.saved_bytes = 0;
    if (!slot.is_proposed) continue;
    if (slot.proposed.data != slot.buffer.memory.get()) std::swap(slot.buffer, slot.next);
    // The others are seldom replaced.
    if (states()[state].form.kind != StateKind::Recurrent) slot.next = {};
    slot.view = slot.proposed;
    slot.has_value = true;
  }
  outgrown_.clear();
}

void StateStore::release_spare_memory() {
  outgrown_.clear();
  for (Slot& slot : slots_) {
    slot.next = {};
    slot.saved = {};
    if (!slot.has_value) slot = {};
  }
}

GraphPtr with_states(const Graph& graph, const Tensors& values) {
  size_t next = 0;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node, const Vars&) -> Replacement {
    if (node.type->role != Role::State) return {};
    NodeSpec spec = static_cast<const NodeSpec&>(node);
    spec.value = values.at(next++);
    return rewriter.graph().add(std::move(spec)).output();
  });
}

}  // namespace graven::runtime
