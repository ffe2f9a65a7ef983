#include "runtime/planning/schedule.h"

#include <algorithm>

#include "opr/control.h"

namespace graven::runtime {

Dims symbols_shared_by(const Node& node) {
  Dims symbols = symbols_in(node.dims);
  std::erase_if(symbols, [&](Dim symbol) { return node.graph->binder_of(symbol) == &node; });
  return symbols;
}

bool is_view(const Node& node) {
  return node.type->role == Role::View || node.type->role == Role::Update ||
         node.type->role == Role::BindsSymbol;
}

bool computes(const Node& node) {
  return node.type->role == Role::Pure || node.type->role == Role::Impure;
}

Schedule::Schedule(const Graph& graph, const Dims& shared_symbols)
    : given_(graph.inputs()), results_(graph.outputs()), facts_(graph.var_count()) {
  require(!graph.outputs().empty(), "the graph has no outputs");
  for (Dim symbol : shared_symbols) bind(symbol);
  shared_symbols_ = symbols_.size();
  const std::vector<const Node*> live = graph.live_nodes();
  for (const Node* node : live) {
    if (node->type->role == Role::State) given_.push_back(node->output());
  }
  for (Var input : given_) {
    for (Dim dim : input.shape()) {
      if (dim.kind() == Dim::Kind::Symbol) bind(dim);
    }
  }
  first_symbols_ = symbols_.size();
  for (const Node* node : live) add(*node);
  for (size_t place = 0; place < given_.size(); ++place) facts_[given_[place].id()].given = place;
  for (size_t index = 0; index < results_.size(); ++index) {
    Facts& shown = facts_[results_[index].var.id()];
    shown.readers = Readers::Any;
    Facts& owner = facts_[shown.storage.id()];
    owner.outlives_stage = true;
    if (shown.is_whole && computes(*shown.storage.node) && !owner.output) owner.output = index;
  }
}

size_t Schedule::state_of(size_t result) const {
  return place_among_given(results_[result].var.node->inputs[1]).value();
}

bool Schedule::bind(Dim symbol) {
  if (!bound_.insert(symbol).second) return false;
  require(symbols_.size() < kMaxSymbols, "the graph exceeds the limit of {} symbolic dimensions",
          kMaxSymbols);
  symbols_.push_back(symbol);
  return true;
}

void Schedule::add(const Node& node) {
  if (node.type->role == Role::BindsSymbol || node.type->role == Role::Control) stages_.emplace_back();
  for (Dim symbol : node.new_symbols()) {
    require(symbol.kind() == Dim::Kind::Symbol && bind(symbol), "{} must bind a new symbol, not '{}'",
            describe(node), symbol);
  }
  for (Dim symbol : symbols_in(node.dims)) {
    if (!bound_.contains(symbol))
      fail("{} uses the dimension '{}', which no input has", describe(node), symbol);
  }
  stages_.back().push_back(&node);
  if (node.type->role == Role::Update) {
    const Var state = node.inputs[1];
    require(!std::exchange(facts_[state.id()].is_updated, true), "{} is updated twice",
            describe(*state.node));
    results_.push_back({std::string(state.node->name()), node.output()});
  }

  const size_t stage = stages_.size() - 1;
  const size_t read_inputs = node.type->role == Role::Update ? 1 : node.inputs.size();
  for (Var input : std::span(node.inputs).first(read_inputs)) {
    Readers& readers = facts_[input.id()].readers;
    readers = std::max(readers, node.is<opr::If>() ? Readers::Branches : Readers::Any);
    Facts& owner = facts_[storage(input).id()];
    if (owner.stage != stage) owner.outlives_stage = true;
  }
  for (Var output : node.outputs()) facts_[output.id()] = {.storage = output, .stage = stage};
  if (is_view(node)) {
    const Facts& viewed = facts_[node.inputs[0].id()];
    facts_[node.output().id()].storage = viewed.storage;
    facts_[node.output().id()].is_whole = viewed.is_whole && node.type->role != Role::BindsSymbol;
  }
}

}  // namespace graven::runtime
