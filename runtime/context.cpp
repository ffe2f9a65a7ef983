#include "runtime/context.h"

#include <algorithm>

namespace graven::runtime {
namespace {

constexpr size_t kMaxPlans = 32;

bool is_aligned(const void* data, DType dtype) {
  return reinterpret_cast<uintptr_t>(data) % size_of(dtype) == 0;
}

// Unlike a Substitution it allocates nothing, and the extents of inputs are small expressions.
Dim evaluate(Dim dim, const Dims& symbols, const Shape& values) {
  if (dim.is_constant()) return dim;
  if (dim.kind() != Dim::Kind::Symbol) {
    return Dim::apply(dim.kind(), evaluate(dim.left(), symbols, values),
                      evaluate(dim.right(), symbols, values));
  }
  const size_t position = std::ranges::find(symbols, dim) - symbols.begin();
  require(position < values.size(), "an input's shape uses '{}', which depends on data", dim);
  return values[position];
}

}  // namespace

Context::Context(ModelPtr model, Progress progress)
    : model_(std::move(model)),
      progress_(std::move(progress)),
      stream_(model_->device().make_stream()),
      states_(*model_, *stream_),
      inputs_(model_->graph().inputs().size()),
      outputs_(model_->schedule().results().size()),
      stages_(model_->schedule().stages().size()),
      addresses_(model_->graph().var_count()) {
  const Schedule& schedule = model_->schedule();
  for (size_t index = 0; index < schedule.states().size(); ++index)
    addresses_[schedule.states()[index].id()] = states_.current(index);
  for (size_t index = model_->graph().outputs().size(); index < outputs_.size(); ++index) {
    outputs_[index].caller_data = states_.next(schedule.state_of(index));
    outputs_[index].caller_capacity = INT64_MAX;
    outputs_[index].is_reached = true;
  }
}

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

void Context::bind_input_symbols() {
  const Vars& inputs = model_->graph().inputs();
  const Dims& symbols = model_->schedule().symbols();
  symbol_values_.assign(symbols.size() + 1 - stages_.size(), -1);
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Var input = inputs[index];
    require(inputs_[index].is_set, "input '{}' ({}) was not given", input.node->name(), input.type());
    addresses_[input.id()] = const_cast<void*>(reachable_data(inputs_[index]));
    for (size_t axis = 0; axis < input.rank(); ++axis) {
      const Dim dim = input.shape()[axis];
      if (dim.kind() != Dim::Kind::Symbol) continue;
      int64_t& value = symbol_values_[std::ranges::find(symbols, dim) - symbols.begin()];
      const int64_t extent = inputs_[index].desc.shape[axis];
      require(value < 0 || value == extent, "dimension '{}' is {} on axis {} of input '{}', but {} before it",
              dim, extent, axis, input.node->name(), value);
      value = extent;
    }
  }
  check_input_shapes();
}

// An extent that is an expression binds nothing, and must agree with the symbols that others have bound.
void Context::check_input_shapes() const {
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Var input = model_->graph().inputs()[index];
    for (size_t axis = 0; axis < input.rank(); ++axis) {
      const Dim expected = evaluate(input.shape()[axis], model_->schedule().symbols(), symbol_values_);
      require(expected == inputs_[index].desc.shape[axis], "axis {} of input '{}' is {}, but {} is {}", axis,
              input.node->name(), inputs_[index].desc.shape[axis], input.shape()[axis], expected);
    }
  }
}

void Context::bind_data_symbol(const Node& binder) {
  const Var count = model_->schedule().storage(binder.inputs[1]);
  int64_t value = 0;
  stream_->copy(&value, count.constant() ? count.constant().data() : addresses_[count.id()], sizeof(value));
  stream_->synchronize();
  if (value < 0) fail("{}: its count is {}", describe(binder), value);
  symbol_values_.push_back(value);
}

Plan& Context::find_plan(size_t stage) {
  std::list<Plan>& plans = stages_[stage].plans;
  WeightCache::Pin& weights = stages_[stage].weights;
  if (const auto found = std::ranges::find(plans, symbol_values_, &Plan::symbol_values);
      found != plans.end()) {
    plans.splice(plans.begin(), plans, found);
    weights = model_->weights().pin(found->weights);
    if (weights) return *found;
    plans.pop_front();
  }
  WeightCache::Collector collector(model_->weights(), *stream_);
  plans.push_front(make_plan(*model_, stage, symbol_values_, collector, *stream_, progress_));
  weights = collector.finish();
  plans.front().weights = weights;
  if (plans.size() > kMaxPlans) plans.pop_back();
  return plans.front();
}

std::byte* Context::reserve(OwnedBuffer& buffer, int64_t bytes, std::string_view what, bool on_host) const {
  if (buffer.capacity < bytes || buffer.memory.use_count() > 1) {
    buffer = {};
    const dnn::Device& device = model_->device();
    device.budget().require_within_limit(bytes, what);
    model_->weights().make_room(bytes);
    dnn::MemoryBudget::Claim claim = device.budget().claim(bytes, what);
    buffer = {on_host ? allocate_host(bytes) : device.allocate(bytes), bytes, std::move(claim)};
  }
  return buffer.memory.get();
}

const void* Context::reachable_data(InputSlot& slot) {
  if (slot.is_reached) return slot.data;
  void* copy = reserve(slot.on_device, slot.desc.bytes(), "the copy of an input");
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
  require(slot.caller_data == nullptr || bytes <= slot.caller_capacity,
          "output '{}' is {} and takes {} bytes, but its buffer has {}", output.name, desc, bytes,
          slot.caller_capacity);
  slot.desc = desc;
  if (slot.data != nullptr) return;  // An earlier stage has computed it.
  void* data = slot.caller_data;
  if (!slot.is_reached || overlaps_input(data, bytes)) {
    if (slot.own.memory && overlaps_input(slot.own.memory.get(), slot.own.capacity))
      std::swap(slot.own, slot.spare);
    data = reserve(slot.own, bytes, "an output");
  }
  slot.data = data;
  const Var storage = model_->schedule().storage(output.var);
  if (model_->schedule().output_holding(storage) == index) addresses_[storage.id()] = data;
}

Plan& Context::enter_stage(size_t stage) {
  if (stage == 0) {
    has_results_ = false;
    for (OutputSlot& slot : outputs_) slot.data = nullptr;
    bind_input_symbols();
  } else {
    bind_data_symbol(*model_->schedule().stages()[stage].front());
  }
  Plan& plan = find_plan(stage);
  OwnedBuffer& arena = stages_[stage].arena;
  reserve(arena, plan.arena_bytes, "the arena");
  for (const auto& [storage, offset] : plan.placements) addresses_[storage] = arena.memory.get() + offset;
  for (const auto& [storage, address] : plan.residents) addresses_[storage] = const_cast<void*>(address);
  for (const auto& [output, desc] : plan.results) place_output(output, desc);
  bind_steps(plan, arena.memory.get());
  return plan;
}

// A recording holds for as long as no address moves.
void Context::bind_steps(Plan& plan, std::byte* arena) const {
  const auto bind = [&](auto& bound, void* address) {
    if (std::exchange(bound, address) != address) plan.is_recorded = false;
  };
  for (Step& step : plan.steps) {
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      if (!step.problem.is_constant(i)) bind(step.input_addresses[i], addresses_[step.inputs[i]]);
    }
    for (size_t i = 0; i < step.outputs.size(); ++i)
      bind(step.output_addresses[i], addresses_[step.outputs[i]]);
    bind(step.workspace, arena + step.workspace_offset);
  }
}

void Context::run_step(Step& step) {
  const dnn::Call call{step.input_addresses.data(), step.output_addresses.data(), step.workspace, *stream_};
  with_context([&] { return describe(*step.node); }, [&] { step.kernel->run(call); });
}

// The steps run once before they are recorded, so that libraries have done their lazy set-up.
void Context::run_plan(Plan& plan) {
  if (plan.is_recorded) return plan.recording->replay();
  for (Step& step : plan.steps) run_step(step);
  plan.recording = stream_->record(
      [&] {
        for (Step& step : plan.steps) stream_->record_piece(step.after, [&] { run_step(step); });
      },
      std::move(plan.recording));
  plan.is_recorded = plan.recording != nullptr;
}

void Context::deliver_outputs() {
  const auto move_to = [&](const void* to, const void* from, OutputSlot& slot) {
    if (to != from) stream_->copy(const_cast<void*>(to), from, slot.desc.bytes());
    slot.data = to;
  };
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const Var storage = model_->schedule().storage(model_->schedule().results()[index].var);
    move_to(outputs_[index].data, addresses_[storage.id()], outputs_[index]);
  }
  // Only now is it safe to write over an input.
  for (OutputSlot& slot : outputs_) {
    if (slot.caller_data != nullptr) {
      move_to(slot.caller_data, slot.data, slot);
    } else if (!model_->device().is_host()) {
      move_to(reserve(slot.on_host, slot.desc.bytes(), "an output", /*on_host=*/true), slot.data, slot);
    }
  }
  std::ranges::all_of(outputs_, &OutputSlot::is_reached) ? stream_->hand_over() : stream_->synchronize();
  // A kernel on a GPU reports its failure only there.
  states_.commit(*stream_);
  has_results_ = true;
}

void Context::try_stages(size_t count, FunctionRef<void(Plan&)> run_plan) {
  struct Unpin {
    std::vector<StageState>& stages;
    ~Unpin() {
      for (StageState& stage : stages) stage.weights = nullptr;
    }
  };
  const Unpin on_leaving{stages_};
  for (size_t stage = 0; stage < count; ++stage) run_plan(enter_stage(stage));
}

// What earlier shapes have left must not be why this one breaks the memory limit.
void Context::enter_stages(size_t count, FunctionRef<void(Plan&)> run_plan) {
  const int64_t shortages = model_->weights().shortages();
  try {
    try_stages(count, run_plan);
  } catch (const Error&) {
    if (model_->weights().shortages() == shortages) throw;
    stream_->synchronize();
    release_memory();
    try_stages(count, run_plan);
  }
}

void Context::release_memory() {
  for (StageState& stage : stages_) stage = {};
  for (InputSlot& slot : inputs_) slot.on_device = {};
  for (OutputSlot& slot : outputs_) {
    for (OwnedBuffer* buffer : {&slot.own, &slot.spare, &slot.on_host}) {
      if (buffer->memory && !overlaps_input(buffer->memory.get(), buffer->capacity)) *buffer = {};
    }
  }
  model_->weights().drop_unpinned();
}

void Context::prepare() {
  stream_->enter([&] { enter_stages(1, [](Plan&) {}); });
}

void Context::run_stages(FunctionRef<void(Plan&)> run_plan) {
  stream_->enter([&] {
    enter_stages(stages_.size(), run_plan);
    deliver_outputs();
  });
}

void Context::run(Observer observer) {
  run_stages([&](Plan& plan) {
    for (Step& step : plan.steps) observer(step, [&] { run_step(step); });
  });
}

void Context::run() {
  run_stages([&](Plan& plan) { run_plan(plan); });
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

Tensors Context::states() const {
  Tensors values;
  for (Var state : model_->schedule().states())
    values.push_back(copy_to_host(state.node->value.desc(), states_.current(values.size())));
  return values;
}

int64_t Context::arena_bytes() const {
  int64_t total = 0;
  for (const StageState& stage : stages_) total += std::max<int64_t>(stage.arena.capacity, 0);
  return total;
}

}  // namespace graven::runtime
