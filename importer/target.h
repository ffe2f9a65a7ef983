#pragma once

#include <map>

#include "importer/symbolic_values.h"
#include "opr/body.h"

namespace graven::importer {

// The graph that converters add to, the model's own or a body, and what is known about its values.
class Target {
 public:
  explicit Target(Graph& graph) : graph_(graph) {}
  Target(opr::Body& body, Target& outer) : graph_(body.graph()), body_(&body), outer_(&outer) {}

  Graph& graph() const { return graph_; }
  runtime::Evaluator& evaluator() { return evaluator_; }

  // A variable of this graph or of any around it, as this one sees it.
  Var capture(Var var);
  // One that is computed from shapes alone is replaced by its values.
  Var simplified(Var var);

  // The elements of an integer tensor, which may be symbolic; nothing if any depends on data.
  std::optional<Dims> known_dims(Var var);
  // The value of one integer or bool, if it is the same in every run.
  std::optional<int64_t> known_integer(Var scalar);
  // The elements of a list of fixed length, one by one. Those that `extents` has bound are known.
  std::vector<std::optional<Dim>> known_elements(Var list);
  // Those that depend on data become new symbols, and a run refuses them if they are negative.
  Dims extents(Var list);
  // Likewise, but they may be negative, at the price of two symbols each.
  Dims signed_extents(Var list);

  // Makes a run fail with this message unless the bool holds.
  void require_at_run_time(Var condition, std::string message);
  // Why a value is not known at compile time, and the flag that would make it so, if there is one.
  std::string why_unknown(Var var) const;

  // The operands of the nodes that have been converted.
  Vars& read() { return read_; }

 private:
  Elements elements_of(Var list);

  Graph& graph_;
  opr::Body* body_ = nullptr;
  Target* outer_ = nullptr;
  runtime::Evaluator evaluator_;
  std::map<Element::Source, Dim> bound_;
  Vars read_;
};

}  // namespace graven::importer
