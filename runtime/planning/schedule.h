#pragma once

#include <cstdint>
#include <optional>
#include <unordered_set>
#include <vector>

#include "graph/graph.h"

namespace graven::runtime {

// What can be said about running a graph before any shape is known.
class Schedule {
 public:
  // Nodes that are planned together. Each stage but the first opens with a node that needs data to go on: one
  // that binds symbols, an If or a While.
  using Stage = std::vector<const Node*>;

  // Refuses a graph with a symbol that nothing binds.
  explicit Schedule(const Graph& graph, const Dims& shared_symbols = {});

  const std::vector<Stage>& stages() const { return stages_; }
  // Those that a body shares with the graph around it, those that inputs and states bind, then those of each
  // later stage.
  const Dims& symbols() const { return symbols_; }
  std::span<const Dim> shared_symbols() const { return std::span(symbols_).first(shared_symbols_); }
  // How many have values before stage 0.
  size_t first_symbols() const { return first_symbols_; }

  // Whether nothing but branches reads this input. Its extents are then checked only by a branch that is
  // taken.
  bool is_for_branches(Var input) const { return facts_[input.id()].readers == Readers::Branches; }

  // What a run starts from: the inputs, then the states.
  const Vars& given() const { return given_; }
  std::optional<size_t> place_among_given(Var var) const { return facts_[var.id()].given; }
  bool is_updated(Var state) const { return facts_[state.id()].is_updated; }
  // What a run must produce: the graph's outputs, then the new value of each updated state.
  const std::vector<Output>& results() const { return results_; }
  // For a result beyond the outputs, its state's place in given().
  size_t state_of(size_t result) const;

  // The variable that owns the bytes: itself, unless it is a view.
  Var storage(Var var) const { return facts_[var.id()].storage; }
  // These two take the id of a storage.
  // Whether a later stage reads it, or a result shows it.
  bool outlives_stage(size_t storage) const { return facts_[storage].outlives_stage; }
  // The result whose buffer it is computed in.
  std::optional<size_t> output_holding(size_t storage) const { return facts_[storage].output; }

 private:
  enum class Readers : uint8_t { None, Branches, Any };
  struct Facts {
    Var storage;
    Readers readers = Readers::None;
    bool is_whole = true;  // Not a truncated view.
    bool is_updated = false;
    bool outlives_stage = false;
    size_t stage = 0;
    std::optional<size_t> output, given;
  };

  // False if it is bound already.
  bool bind(Dim symbol);
  void add(const Node& node);

  std::vector<Stage> stages_{1};
  Dims symbols_;
  size_t shared_symbols_ = 0, first_symbols_ = 0;
  std::unordered_set<Dim, DimHash> bound_;
  Vars given_;
  std::vector<Output> results_;
  std::vector<Facts> facts_;
};

// With its bodies, by an If or a While.
Dims symbols_shared_by(const Node& node);

bool is_view(const Node& node);
// Whether the node needs a kernel.
bool computes(const Node& node);

}  // namespace graven::runtime
