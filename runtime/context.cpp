#include "runtime/context.h"

#include <algorithm>

#include "opr/state.h"

namespace graven::runtime {
namespace {

bool is_aligned(const void* data, DType dtype) {
  return reinterpret_cast<uintptr_t>(data) % size_of(dtype) == 0;
}

ModelPtr of_same_file(ModelPtr model, const Model& other) {
  require(&model->module() == &other.module(),
          "only the entry points of one loaded file can share their states");
  return model;
}

}  // namespace

Context::Context(ModelPtr model, Progress progress)
    : model_(std::move(model)),
      stream_(model_->device().make_stream()),
      states_(std::make_shared<StateStore>(model_, *stream_)),
      run_{*stream_, *states_, std::move(progress)} {}

Context::Context(ModelPtr model, const Context& sibling)
    : model_(of_same_file(std::move(model), sibling.model())),
      stream_(sibling.stream_),
      states_(sibling.states_),
      run_{*stream_, *states_} {}

void Context::set_input(size_t index, DType dtype, std::span<const int64_t> shape, const void* data) {
  const Var input = model_->graph().inputs().at(index);
  const std::string_view name = input.node->name();
  InputSlot& slot = inputs_[index];
  slot.is_set = false;
  require(dtype == input.dtype(), "input '{}' is {}, but the model takes {}", name, dtype, input.dtype());
  const auto fits = [](int64_t extent, Dim dim) { return !dim.is_constant() || dim == extent; };
  if (!std::ranges::equal(shape, input.shape(), fits)) {
    fail("input '{}' has shape [{}], but the model takes {}", name, join(shape), input.shape());
  }
  require(element_count(shape) == 0 || data != nullptr, "input '{}' has no data", name);
  require(is_aligned(data, dtype), "the data of input '{}' is not aligned for {}", name, dtype);
  slot.desc.dtype = dtype;
  slot.desc.shape.assign(shape.begin(), shape.end());
  slot.data = data;
  slot.is_reached = model_->device().reaches(data);
  slot.is_set = true;
}

void Context::set_output_buffer(size_t index, void* data, int64_t capacity) {
  const Output& output = model_->graph().outputs().at(index);
  require(is_aligned(data, output.var.dtype()), "the buffer of output '{}' is not aligned for {}",
          output.name, output.var.dtype());
  outputs_[index].caller_data = data;
  outputs_[index].caller_capacity = capacity;
  outputs_[index].is_reached = data != nullptr && model_->device().reaches(data);
}

void Context::set_output_allocator(OutputAllocator allocate) {
  allocate_output_ = std::move(allocate);
  for (size_t index = 0; index < outputs_.size(); ++index) set_output_buffer(index, nullptr, 0);
}

void Context::enter_frame() {
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Var input = model_->graph().inputs()[index];
    require(inputs_[index].is_set, "input '{}' ({}) was not given", input.node->name(), input.type());
    given_[index].desc = inputs_[index].desc;
    given_[index].data = reachable_data(inputs_[index]);
  }
  give_states();
  frame_.enter(given_);
}

void Context::give_states() {
  states_->begin();
  for (size_t index = 0; index < state_places_.size(); ++index) {
    const size_t place = state_places_[index];
    if (!states_->has_value(place))
      states_->start_from_zeros(place,
                                starting_desc(*model_->schedule().given()[inputs_.size() + index].node));
    given_[inputs_.size() + index] = states_->current(place);
  }
}

TensorDesc Context::starting_desc(const Node& state) const {
  const Schedule& schedule = model_->schedule();
  const auto* form = state.as<opr::CarriedState>();
  require(form != nullptr && (form->kind != schema::StateKind::Kept || schedule.is_updated(state.output())),
          "the state '{}' has no value yet; first run the entry point that gives it", state.name());
  SymbolValues symbols(schedule.symbols());
  symbols.extend(schedule.first_symbols());
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Dims& declared = schedule.given()[index].shape();
    for (size_t axis = 0; axis < declared.size(); ++axis)
      symbols.bind(declared[axis], inputs_[index].desc.shape[axis]);
  }
  TensorDesc desc{form->dtype, {}};
  for (Dim extent : std::span(state.dims).last(state.output().rank()))
    desc.shape.push_back(symbols.evaluate(extent));
  element_count(desc.shape);  // Refuses an impossible one.
  return desc;
}

const void* Context::reachable_data(InputSlot& slot) {
  if (slot.is_reached) return slot.data;
  void* copy = slot.on_device.reserve(*model_, slot.desc.bytes(), "the copy of an input");
  stream_->copy(copy, slot.data, slot.desc.bytes());
  return copy;
}

bool Context::overlaps_input(const void* data, int64_t bytes) const {
  const auto begin = reinterpret_cast<uintptr_t>(data);
  return std::ranges::any_of(inputs_, [&](const InputSlot& input) {
    const auto other = reinterpret_cast<uintptr_t>(input.data);
    return other < begin + bytes && begin < other + input.desc.bytes();
  });
}

// Kernels never write where an input lies: a caller may feed an output back, or give one buffer for both.
void Context::place_output(size_t index, const TensorDesc& desc) {
  const Output& output = model_->schedule().results()[index];
  OutputSlot& slot = outputs_[index];
  const int64_t bytes = desc.bytes();
  if (allocate_output_ && slot.data == nullptr)
    set_output_buffer(index, allocate_output_(index, desc), bytes);
  require(slot.caller_data == nullptr || bytes <= slot.caller_capacity,
          "output '{}' is {} and takes {} bytes, but its buffer has {}", output.name, desc, bytes,
          slot.caller_capacity);
  slot.desc = desc;
  if (slot.data != nullptr) return;  // An earlier stage has computed it.
  void* data = slot.caller_data;
  if (!slot.is_reached || overlaps_input(data, bytes)) {
    if (slot.own.memory && overlaps_input(slot.own.memory.get(), slot.own.capacity))
      std::swap(slot.own, slot.spare);
    data = slot.own.reserve(*model_, bytes, "an output");
  }
  slot.data = data;
  const Var storage = model_->schedule().storage(output.var);
  if (model_->schedule().output_holding(storage.id()) == index) frame_.address_of(storage) = data;
}

size_t Context::place_of_state(size_t result) const {
  return state_places_[model_->schedule().state_of(result) - inputs_.size()];
}

void Context::place_state(size_t index, const TensorDesc& desc) {
  View& value = new_states_[index - outputs_.size()];
  value.desc = desc;
  const Var storage = model_->schedule().storage(model_->schedule().results()[index].var);
  if (value.data != nullptr || model_->schedule().output_holding(storage.id()) != index) return;
  value.data = frame_.place_result(
      storage, desc.bytes(), [&] { return states_->room_for_next(place_of_state(index), desc.bytes()); });
}

void Context::deliver_outputs() {
  const auto move_to = [&](const void* to, const void* from, OutputSlot& slot) {
    if (to != from) stream_->copy(const_cast<void*>(to), from, slot.desc.bytes());
    slot.data = to;
  };
  const auto address_of = [&](size_t result) {
    return frame_.address_of(model_->schedule().storage(model_->schedule().results()[result].var));
  };
  for (size_t index = 0; index < outputs_.size(); ++index)
    move_to(outputs_[index].data, address_of(index), outputs_[index]);
  for (size_t index = outputs_.size(); View & value : new_states_) {
    value.data = address_of(index);
    states_->propose(place_of_state(index++), value);
  }
  // Only now is it safe to write over an input.
  for (OutputSlot& slot : outputs_) {
    if (slot.caller_data != nullptr) {
      move_to(slot.caller_data, slot.data, slot);
    } else if (!model_->device().is_host()) {
      move_to(slot.on_host.reserve(*model_, slot.desc.bytes(), "an output", OwnedBuffer::Place::Host),
              slot.data, slot);
    }
  }
  std::ranges::all_of(outputs_, &OutputSlot::is_reached) ? stream_->hand_over() : stream_->synchronize();
  // A kernel on a GPU reports its failure only there.
  states_->commit();
  has_results_ = true;
}

void Context::try_stages(size_t count, FunctionRef<void()> run_stage) {
  const std::unique_ptr<Frame, void (*)(Frame*)> on_leaving(&frame_, [](Frame* frame) { frame->leave(); });
  has_results_ = false;
  run_.growing_stages.clear();
  for (OutputSlot& slot : outputs_) slot.data = nullptr;
  for (View& value : new_states_) value.data = nullptr;
  enter_frame();
  const auto place_for_branch = [&](size_t result, const TensorDesc& desc) -> void* {
    if (result >= outputs_.size()) return nullptr;
    place_output(result, desc);
    return const_cast<void*>(outputs_[result].data);
  };
  for (size_t stage = 0; stage < count; ++stage) {
    const Plan& plan = frame_.enter_stage(stage, place_for_branch);
    for (size_t index = 0; index < plan.results.size(); ++index) {
      const size_t result = model_->stage_graph(stage).results[index].output;
      result < outputs_.size() ? place_output(result, plan.results[index])
                               : place_state(result, plan.results[index]);
    }
    run_stage();
  }
  for (const auto& [frame, stage] : run_.growing_stages) frame->look_ahead(stage);
}

// What earlier shapes have left must not be why this one breaks the memory limit.
void Context::enter_stages(size_t count, FunctionRef<void()> run_stage) {
  const int64_t shortages = model_->weights().shortages();
  try {
    try_stages(count, run_stage);
  } catch (const Error&) {
    if (model_->weights().shortages() == shortages) throw;
    stream_->synchronize();
    states_->roll_back();
    release_memory();
    try_stages(count, run_stage);
  }
}

void Context::release_memory() {
  frame_.release_memory();
  states_->release_spare_memory();
  for (InputSlot& slot : inputs_) slot.on_device = {};
  for (OutputSlot& slot : outputs_) {
    for (OwnedBuffer* buffer : {&slot.own, &slot.spare, &slot.on_host}) {
      if (buffer->memory && !overlaps_input(buffer->memory.get(), buffer->capacity)) *buffer = {};
    }
  }
  model_->weights().drop_unpinned();
}

void Context::prepare() {
  stream_->enter([&] { enter_stages(1, [] {}); });
}

void Context::run_stages(const Observer* observer) {
  run_.observer = observer;
  run_.is_cancelled = false;
  const auto run_all = [&] {
    enter_stages(model_->schedule().stages().size(), [&] { frame_.run_stage(); });
    deliver_outputs();
  };
  try {
    stream_->enter(run_all);
  } catch (const Error& error) {
    states_->roll_back();
    if (states_->length() == 0) throw;
    fail("after {} positions in the cache: {}", states_->length(), error.what());
  } catch (...) {
    states_->roll_back();
    throw;
  }
}

void Context::run(Observer observer) {
  run_stages(&observer);
}

void Context::run() {
  run_stages(nullptr);
}

const Context::View& Context::output(size_t index) const {
  require(has_results_, "there are no outputs before a successful run");
  return outputs_.at(index);
}

Tensor Context::share_output(size_t index) const {
  const View& view = output(index);
  const OwnedBuffer& own = model_->device().is_host() ? outputs_[index].own : outputs_[index].on_host;
  // Sharing keeps the whole buffer alive, and an earlier run may have made it large.
  const bool fills_buffer = view.desc.bytes() >= own.capacity - own.capacity / 4;
  if (view.data == own.memory.get() && fills_buffer) return {view.desc, own.memory};
  return copy_to_host(view.desc, view.data);
}

Tensor Context::copy_to_host(const TensorDesc& desc, const void* data) const {
  return Tensor::build(desc, [&](void* copy) {
    stream_->copy(copy, data, desc.bytes());
    stream_->synchronize();
  });
}

}  // namespace graven::runtime
