#pragma once

#include <set>
#include <unordered_map>

#include "importer/gaps.h"
#include "importer/onnx_file.h"
#include "runtime/evaluate.h"

namespace graven::importer {

// What all scopes of one import share.
struct Import {
  const OnnxModel& model;
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  runtime::Evaluator evaluator;
  Gaps gaps;
  std::set<std::string> trainable;  // Weights of the main graph.
  Vars read;                        // By the nodes converted so far.
};

// Converts one ONNX graph: the model's own, a branch of an If, or the body of a function at one call.
// A node that cannot be converted becomes a gap, and the conversion goes on without what depends on it.
class Scope {
 public:
  explicit Scope(Import& import) : Scope(import, import.model.graph, import.model.opset) {}

  // An empty Var is an optional input that the caller left out.
  void define(const std::string& name, Var value) { values_[name] = value; }
  void define_as_failed(const std::string& name) { values_.try_emplace(name); }
  Var constant(const std::string& name, const Tensor& value) const;

  // The graph's outputs, or nothing if one of them depends on a gap.
  std::optional<Vars> convert();

 private:
  Scope(Import& import, const OnnxGraph& graph, int64_t opset)
      : import_(import), graph_(graph), opset_(opset) {}
  Scope nested(const OnnxGraph& graph, int64_t opset) const;

  std::optional<Var> find(const std::string& name);
  std::optional<Vars> find_all(const std::vector<std::string>& names);
  OnnxNode resolved(OnnxNode node) const;
  void add(const OnnxNode& node);
  std::optional<Vars> convert(const OnnxNode& node);
  std::optional<Vars> take_branch(const OnnxNode& node, const Tensor& condition);
  std::optional<Vars> call(const OnnxNode& node, const OnnxFunction& function,
                           const std::optional<Vars>& inputs);

  Import& import_;
  const OnnxGraph& graph_;
  int64_t opset_;
  Scope* outer_ = nullptr;  // Whose values a branch sees.
  bool is_nested_ = false;
  std::string prefix_;     // Of node names, so that each call of a function has its own.
  Attributes attributes_;  // Of the call.
  std::unordered_map<std::string, std::optional<Var>> values_;
};

}  // namespace graven::importer
