#pragma once

#include <set>
#include <unordered_map>

#include "importer/gaps.h"
#include "importer/onnx_file.h"
#include "importer/target.h"
#include "importer/value.h"

namespace graven::importer {

// What all scopes of one import share.
struct Import {
  const OnnxModel& model;
  int64_t conversions_left = 0;                  // Bodies may be converted several times, and bodies nest.
  std::map<std::string, std::string> trainable;  // Weights of the main graph, with the names of their states.
  size_t collected_lists = 0;
  size_t open_divergences = 0;  // Those whose branches are being tried.
};

// Thrown by an If whose branches differ in rank. See divergence.h.
struct Divergence {
  // Equal for Ifs that are known to take the same branch: their condition, if it comes from shapes, and
  // otherwise the If's name and its first branch.
  using Key = std::variant<Dim, std::pair<std::string, const OnnxGraph*>>;

  Key key;
  std::string name;
  Var condition;
  std::string description;
};

// Ends the import where so many overlap that trying all their branches would take too long.
struct TooManyDivergences {
  Divergence last;
};

// Converts one ONNX graph: the model's own, a branch, the body of a loop, or that of a function at one call.
// A node that cannot be converted becomes a gap, and the conversion goes on without what depends on it.
class Scope {
 public:
  using Nodes = std::vector<const OnnxNode*>;

  Scope(Import& import, Target& target, Gaps& gaps)
      : Scope(import, import.model.graph, import.model.opset, target, gaps) {}
  // For a graph that sees this scope's values. The names of its nodes begin with `prefix`.
  Scope inside(const OnnxGraph& graph, Target& target, Gaps& gaps, const std::string& prefix = {});

  Import& import() const { return import_; }
  Target& target() const { return target_; }
  Gaps& gaps() const { return gaps_; }

  void define(const std::string& name, Value value) { values_[name] = std::move(value); }
  void define_as_failed(const std::string& name) { values_.try_emplace(name); }
  Var constant(const std::string& name, const Tensor& value) const;
  // Nothing if the value depends on a gap, which is reported already.
  std::optional<Value> find(const std::string& name);

  // The values so far that are plain tensors.
  std::map<std::string, Var> tensors() const;

  // The graph's outputs, or nothing if one of them depends on a gap.
  std::optional<Values> convert();
  std::optional<Values> convert(Nodes nodes, const std::vector<OnnxOutput>& outputs);
  // Converts one node, unless it diverges.
  std::optional<Divergence> add(const OnnxNode& node);

  // From now on, here and in the scopes inside, this If takes one branch alone.
  void assume(const Divergence::Key& key, bool holds) { assumptions_.emplace_back(key, holds); }
  std::optional<bool> assumption(const Divergence::Key& key) const;

 private:
  using Assumption = std::pair<Divergence::Key, bool>;

  Scope(Import& import, const OnnxGraph& graph, int64_t opset, Target& target, Gaps& gaps)
      : import_(import), graph_(graph), opset_(opset), target_(target), gaps_(gaps) {}

  std::optional<Values> find_all(const std::vector<std::string>& names);
  OnnxNode resolved(OnnxNode node) const;
  void require_operator(const OnnxNode& node) const;
  void report_operators_inside(const OnnxNode& node);
  std::optional<Values> convert(const OnnxNode& node);
  std::optional<Values> call(const OnnxNode& node, const OnnxFunction& function,
                             const std::optional<Values>& inputs);

  Import& import_;
  const OnnxGraph& graph_;
  int64_t opset_;
  Target& target_;
  Gaps& gaps_;
  Scope* outer_ = nullptr;  // Whose values it sees.
  std::string prefix_;      // Of node names, so that each call of a function has its own.
  Attributes attributes_;   // Of the call.
  std::vector<Assumption> assumptions_;
  std::unordered_map<std::string, std::optional<Value>> values_;
};

}  // namespace graven::importer
