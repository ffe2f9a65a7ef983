#include "runtime/frame.h"

#include <algorithm>

#include "base/parts.h"
#include "opr/state.h"
#include "runtime/control.h"
#include "runtime/planning/order_steps.h"

namespace graven::runtime {
namespace {

// Recording costs as much as many runs gain by it. Among few shapes, one that has come twice will come often.
constexpr size_t kFewPlans = 8;
constexpr int64_t kRunsBeforeRecording = 2, kRunsBeforeRecordingAmongMany = 16;
constexpr int64_t kRecordedStepBytes = 8 << 10;

// A reset brings back any state that the file was saved with.
std::string_view way_to_start_anew(const Module& module) {
  const auto is_saved = [](const Module::State& state) { return state.is_carried && state.initial; };
  const auto is_cache = [](const Module::State& state) {
    return state.form.kind == schema::StateKind::Cache;
  };
  if (std::ranges::none_of(module.states(), is_saved)) return "reset the context";
  if (std::ranges::all_of(module.states(), is_cache)) return "cut the context to 0";
  return "load the model as it was compiled, since this one was saved with its state";
}

}  // namespace

Frame::Frame(const Model& model, Run& run)
    : model_(model),
      run_(run),
      stages_(model.schedule().stages().size()),
      symbols_(model.schedule().symbols()),
      addresses_(model.graph().var_count()) {}

Frame::~Frame() = default;

void Frame::enter(std::span<const View> inputs, const Frame* outer) {
  const Schedule& schedule = model_.schedule();
  symbols_.clear();
  symbols_.extend(schedule.first_symbols());
  for (Dim shared : schedule.shared_symbols()) symbols_.bind(shared, outer->symbols_.evaluate(shared));
  given_inputs_ = inputs;
  // A merged decoder's first step passes an empty cache that only the other branch reads.
  enum class Trust : uint8_t { Checked, ForBranches, EmptyForBranches };
  const auto trust_in = [&](size_t index) {
    if (!schedule.is_for_branches(model_.schedule().given()[index])) return Trust::Checked;
    return inputs[index].desc.count() > 0 ? Trust::ForBranches : Trust::EmptyForBranches;
  };
  for (Trust trust : {Trust::Checked, Trust::ForBranches, Trust::EmptyForBranches}) {
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (trust_in(index) == trust) bind_input(index);
    }
  }
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (trust_in(index) == Trust::Checked) check_input(index);
  }
}

// An extent that is an expression binds nothing.
void Frame::bind_input(size_t index) {
  const Var input = model_.schedule().given()[index];
  address_of(input) = const_cast<void*>(given_inputs_[index].data);
  for (size_t axis = 0; axis < input.rank(); ++axis)
    symbols_.bind(input.shape()[axis], given_inputs_[index].desc.shape[axis]);
}

void Frame::check_input(size_t index) const {
  const Var input = model_.schedule().given()[index];
  for (size_t axis = 0; axis < input.rank(); ++axis) {
    const Dim declared = input.shape()[axis];
    const int64_t extent = given_inputs_[index].desc.shape[axis];
    const int64_t expected = symbols_.evaluate(declared);
    if (extent == expected) continue;
    require(input.node->type->role == Role::Input,
            "the state '{}' has an extent of {} where these inputs need {}; to start anew, {}",
            input.node->name(), extent, expected, way_to_start_anew(model_.module()));
    require(declared.kind() != Dim::Kind::Symbol,
            "dimension '{}' is {} on axis {} of input '{}', but {} before it", declared, extent, axis,
            input.node->name(), expected);
    fail("axis {} of input '{}' is {}, but {} is {}", axis, input.node->name(), extent, declared, expected);
  }
}

void Frame::view(Var var, View& result) const {
  result.data = addresses_[model_.schedule().storage(var).id()];
  if (const std::optional<size_t> given = model_.schedule().place_among_given(var)) {
    result.desc = given_inputs_[*given].desc;
    return;
  }
  result.desc.dtype = var.dtype();
  result.desc.shape.clear();
  for (Dim extent : var.shape()) result.desc.shape.push_back(symbols_.evaluate(extent));
}

void* Frame::extend_state(Var storage, int64_t bytes) {
  const auto* append = storage.node->as<opr::CacheAppend>();
  if (append == nullptr || append->axis != 0) return nullptr;
  const Var past = storage.node->inputs[0];
  if (!model_.schedule().place_among_given(past)) return nullptr;
  view(past, past_);
  // A sample's rows go from its own `begin` on, and only a second dim says that none is below that.
  const Node& node = *storage.node;
  const int64_t untouched = node.inputs.size() == 2 ? INT64_MAX
                            : node.dims.size() > 1  ? symbols_.evaluate(node.dims[1])
                                                    : 0;
  // A body that has run may have handed the state's address on.
  const auto has_control = [](const StageState& state) { return state.control != nullptr; };
  const bool is_only_user = past.node->type->role == Role::State &&
                            std::ranges::none_of(std::span(stages_).first(stage_ + 1), has_control);
  void* extended =
      run_.states.extend(past_, {.bytes = bytes, .untouched = untouched, .may_free = is_only_user});
  if (extended != nullptr) address_of(past) = extended;
  return extended;
}

void* Frame::place_result(Var storage, int64_t bytes, FunctionRef<void*()> elsewhere) {
  void* const in_state = extend_state(storage, bytes);
  return address_of(storage) = in_state != nullptr ? in_state : elsewhere();
}

void Frame::bind_from_data(const Node& binder) {
  const Var storage = model_.schedule().storage(binder.inputs.back());
  read_values_.resize(binder.dims.size());
  run_.stream.copy(read_values_.data(), storage.constant() ? storage.constant().data() : address_of(storage),
                   std::ssize(read_values_) * int64_t{sizeof(int64_t)});
  run_.stream.synchronize();
  for (size_t index = 0; index < read_values_.size(); ++index) {
    const int64_t value = read_values_[index];
    require(value >= 0 && value <= kMaxElements, "its count is {}", value);
    symbols_.bind(binder.dims[index], value);
  }
}

void Frame::run_control(const Node& node, size_t stage, ResultPlacer place) {
  std::unique_ptr<Control>& control = stages_[stage].control;
  if (!control) control = make_control(model_, stage, run_);
  const std::vector<Output>& wanted = model_.schedule().results();
  const std::span<const View> results = control->run(*this, [&](size_t index, const TensorDesc& desc) {
    const auto result = std::ranges::find(wanted, node.output(index), &Output::var);
    return result != wanted.end() ? place(result - wanted.begin(), desc) : nullptr;
  });
  for (size_t index = 0; index < node.output_types.size(); ++index) {
    const Var output = node.output(index);
    address_of(output) = const_cast<void*>(results[index].data);
    const auto takes = [&](Dim declared, int64_t extent) {
      symbols_.bind(declared, extent);
      return symbols_.evaluate(declared) == extent;
    };
    require(std::ranges::equal(output.shape(), results[index].desc.shape, takes),
            "it gives {}, but the model was compiled for {}", results[index].desc, output.type());
  }
  for (Dim symbol : node.new_symbols()) symbols_.evaluate(symbol);  // Each must have a value now.
}

const Plan& Frame::enter_stage(size_t stage, ResultPlacer place) {
  if (stage > 0) {
    const Node& opener = *model_.schedule().stages()[stage].front();
    symbols_.extend(opener.new_symbols().size());
    with_context([&] { return describe(opener); },
                 [&] { opener.bodies.empty() ? bind_from_data(opener) : run_control(opener, stage, place); });
  }
  stage_ = stage;
  StageState& state = stages_[stage];
  if (!state.planner) state.planner = std::make_unique<Planner>(model_, stage, run_.stream);
  state.plan = &state.planner->plan_for(symbols_.all(), state.weights, run_.progress);

  const Plan& plan = *state.plan;
  std::byte* arena = state.arena.reserve(model_, plan.layout->arena_bytes, "the arena");
  for (const MemoryLayout::Placement& placed : plan.layout->placements)
    addresses_[placed.storage] = arena + placed.block.offset;
  const Vars& residents = model_.stage_graph(stage).residents;
  for (size_t index = 0; index < residents.size(); ++index)
    address_of(residents[index]) = const_cast<void*>(plan.residents[index]);
  return plan;
}

// What they lie within may be a result, and so gets its address after the stage is entered.
void Frame::place_aliases(const Plan& plan) {
  for (size_t index = 0; index < plan.alias_offsets.size(); ++index) {
    const Alias& alias = plan.layout->aliases[index];
    addresses_[alias.storage] = static_cast<std::byte*>(addresses_[alias.within]) + plan.alias_offsets[index];
  }
}

void Frame::run_step(const StageState& state, const Plan& plan, size_t index) {
  const Step& step = plan.steps[index];
  const BoundKernel& bound = *step.bound;
  if (!plan.has_work(index)) return;
  inputs_.clear();
  for (size_t storage : step.wiring->inputs)
    inputs_.push_back(storage == Wiring::kNoStorage ? bound.weights.addresses[inputs_.size()]
                                                    : addresses_[storage]);
  outputs_.clear();
  for (size_t storage : step.wiring->outputs) outputs_.push_back(addresses_[storage]);
  const MemoryLayout::Slot& slot = plan.layout->slots[index];
  std::byte* workspace = state.arena.memory.get() + slot.workspace.offset;
  with_context(
      [&] { return describe(step.last_node()); },
      [&] {
        bound.kernel->run({inputs_.data(), outputs_.data(), workspace, run_.stream, slot.row_strides});
      });
}

void Frame::run_steps() {
  const StageState& state = stages_[stage_];
  const Plan& plan = *state.plan;
  place_aliases(plan);
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    run_.fail_if_cancelled();
    if (!plan.has_work(index)) continue;
    const auto run = [&] { run_step(state, plan, index); };
    run_.observer == nullptr ? run() : (*run_.observer)(plan.steps[index], run);
  }
}

// A GPU runs a new shape by plain launches, and records only what repeats or grows steadily.
void Frame::run_stage() {
  if (!kHasAllParts || model_.device().is_host() || run_.observer != nullptr) return run_steps();
  note_addresses();
  StageState& state = stages_[stage_];
  Plan::Addressed& latest = state.plan->latest;
  const bool grows = state.growing.continues_trend(*state.plan);
  if (latest.is_recorded) return latest.recording->replay();
  if (grows) run_.growing_stages.emplace(this, stage_);
  if (grows && state.growing.changes_little()) return run_growing_stage();
  run_steps();
  const int64_t enough_runs =
      state.planner->plan_count() <= kFewPlans ? kRunsBeforeRecording : kRunsBeforeRecordingAmongMany;
  if (++latest.runs < enough_runs) return;
  if (!latest.recording) state.planner->add_bytes(std::ssize(state.plan->steps) * kRecordedStepBytes);
  latest.recording = record(std::move(latest.recording));
  latest.is_recorded = latest.recording != nullptr;
}

void Frame::run_growing_stage() {
  StageState& state = stages_[stage_];
  if (dnn::Recording* recording = revise(state, *state.plan)) return recording->replay();
  run_steps();
  if (state.growing.wants_recording())
    state.growing.keep(record(nullptr), *state.plan, {state.arena.memory.get(), addresses_});
}

dnn::Recording* Frame::revise(StageState& state, const Plan& plan) {
  place_aliases(plan);
  return state.growing.revise(plan, {state.arena.memory.get(), addresses_},
                              [&](size_t index) { run_step(state, plan, index); });
}

// It guesses that nothing will move. The next run revises whatever has.
void Frame::look_ahead(size_t stage) {
  if (!kHasAllParts) return;  // Such a runtime has no GPU.
  StageState& state = stages_[stage];
  WeightCache::Pin weights;
  if (const Plan* next = state.planner->plan_ahead(state.growing.next_symbol_values(), weights))
    revise(state, *next);
}

void Frame::note_addresses() {
  const StageState& state = stages_[stage_];
  Plan& plan = *state.plan;
  used_addresses_.assign(1, state.arena.memory.get());
  for (size_t storage : model_.stage_graph(stage_).outside_arena)
    used_addresses_.push_back(addresses_[storage]);
  if (plan.latest.addresses != used_addresses_) std::swap(plan.latest, plan.earlier);
  if (plan.latest.addresses == used_addresses_) return;
  plan.latest.addresses = used_addresses_;
  plan.latest.runs = 0;
  plan.latest.is_recorded = false;
}

dnn::RecordingPtr Frame::record(dnn::RecordingPtr outdated) {
  const StageState& state = stages_[stage_];
  const Plan& plan = *state.plan;
  const std::vector<std::vector<size_t>> awaited = order_steps(plan.steps, *plan.layout);
  const auto enqueue = [&] {
    for (size_t index = 0; index < plan.steps.size(); ++index)
      run_.stream.record_piece(awaited[index], [&] { run_step(state, plan, index); });
  };
  return run_.stream.record(enqueue, std::move(outdated));
}

void Frame::leave() {
  for (StageState& state : stages_) {
    state.weights = nullptr;
    if (state.control) state.control->leave();
  }
}

void Frame::release_memory() {
  for (StageState& state : stages_) state = {};
}

int64_t Frame::arena_bytes() const {
  int64_t total = 0;
  for (const StageState& state : stages_)
    total += std::max<int64_t>(state.arena.capacity, 0) + (state.control ? state.control->arena_bytes() : 0);
  return total;
}

}  // namespace graven::runtime
