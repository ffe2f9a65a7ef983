#include "runtime/frame.h"
#include "runtime/planning/order_steps.h"

namespace graven::runtime {
namespace {

// Recording costs as much as many runs gain by it. Among few shapes, one that has come twice will come often.
constexpr size_t kFewPlans = 8;
constexpr int64_t kRunsBeforeRecording = 2, kRunsBeforeRecordingAmongMany = 16;
constexpr int64_t kRecordedStepBytes = 8 << 10;

}  // namespace

Frame::Frame(const Model& model, dnn::Stream& stream, Progress progress)
    : model_(model),
      stream_(stream),
      progress_(std::move(progress)),
      stages_(model.schedule().stages().size()),
      addresses_(model.graph().var_count()) {}

void Frame::bind_data_symbol(const Node& binder) {
  const Var count = model_.schedule().storage(binder.inputs[1]);
  int64_t value = 0;
  stream_.copy(&value, count.constant() ? count.constant().data() : address_of(count), sizeof(value));
  stream_.synchronize();
  if (value < 0) fail("{}: its count is {}", describe(binder), value);
  symbol_values_.push_back(value);
}

const Plan& Frame::enter_stage(size_t stage) {
  if (stage > 0) bind_data_symbol(*model_.schedule().stages()[stage].front());
  stage_ = stage;
  StageState& state = stages_[stage];
  if (!state.planner) state.planner = std::make_unique<Planner>(model_, stage, stream_);
  state.plan = &state.planner->plan_for(symbol_values_, state.weights, progress_);

  const Plan& plan = *state.plan;
  std::byte* arena = state.arena.reserve(model_, plan.layout->arena_bytes, "the arena");
  for (const MemoryLayout::Placement& placed : plan.layout->placements)
    addresses_[placed.storage] = arena + placed.block.offset;
  const Vars& residents = model_.stage_graph(stage).residents;
  for (size_t index = 0; index < residents.size(); ++index)
    address_of(residents[index]) = const_cast<void*>(plan.residents[index]);
  return plan;
}

void Frame::run_step(size_t index) {
  const StageState& state = stages_[stage_];
  const Step& step = state.plan->steps[index];
  const BoundKernel& bound = *step.bound;
  if (!bound.kernel) return;
  inputs_.clear();
  for (size_t storage : step.wiring->inputs)
    inputs_.push_back(storage == Wiring::kNoStorage ? bound.weights.addresses[inputs_.size()]
                                                    : addresses_[storage]);
  outputs_.clear();
  for (size_t storage : step.wiring->outputs) outputs_.push_back(addresses_[storage]);
  std::byte* workspace = state.arena.memory.get() + state.plan->layout->slots[index].workspace.offset;
  with_context([&] { return describe(step.last_node()); },
               [&] { bound.kernel->run({inputs_.data(), outputs_.data(), workspace, stream_}); });
}

void Frame::run_stage(Observer observer) {
  const Steps& steps = stages_[stage_].plan->steps;
  for (size_t index = 0; index < steps.size(); ++index) {
    if (steps[index].bound->kernel) observer(steps[index], [&] { run_step(index); });
  }
}

// A GPU runs a new shape by plain launches, and records only what repeats.
void Frame::run_stage() {
  const bool may_record = !model_.device().is_host();
  if (may_record) note_addresses();
  const StageState& state = stages_[stage_];
  Plan& plan = *state.plan;
  if (plan.is_recorded) return plan.recording->replay();
  for (size_t index = 0; index < plan.steps.size(); ++index) run_step(index);
  const int64_t enough_runs =
      state.planner->plan_count() <= kFewPlans ? kRunsBeforeRecording : kRunsBeforeRecordingAmongMany;
  if (may_record && ++plan.runs_at_addresses >= enough_runs) record();
}

void Frame::note_addresses() {
  const StageState& state = stages_[stage_];
  Plan& plan = *state.plan;
  const std::vector<size_t>& outside = model_.stage_graph(stage_).outside_arena;
  plan.addresses.resize(outside.size() + 1);
  for (size_t index = 0; index <= outside.size(); ++index) {
    void* address = index < outside.size() ? addresses_[outside[index]] : state.arena.memory.get();
    if (plan.addresses[index] == address) continue;
    plan.addresses[index] = address;
    plan.runs_at_addresses = 0;
    plan.is_recorded = false;
  }
}

void Frame::record() {
  const StageState& state = stages_[stage_];
  Plan& plan = *state.plan;
  if (!plan.recording) state.planner->add_bytes(std::ssize(plan.steps) * kRecordedStepBytes);
  const std::vector<std::vector<size_t>> awaited = order_steps(plan.steps, *plan.layout);
  const auto enqueue = [&] {
    for (size_t index = 0; index < plan.steps.size(); ++index)
      stream_.record_piece(awaited[index], [&] { run_step(index); });
  };
  plan.recording = stream_.record(enqueue, std::move(plan.recording));
  plan.is_recorded = plan.recording != nullptr;
}

void Frame::leave() {
  for (StageState& state : stages_) state.weights = nullptr;
}

void Frame::release_memory() {
  for (StageState& state : stages_) state = {};
}

int64_t Frame::arena_bytes() const {
  int64_t total = 0;
  for (const StageState& state : stages_) total += std::max<int64_t>(state.arena.capacity, 0);
  return total;
}

}  // namespace graven::runtime
