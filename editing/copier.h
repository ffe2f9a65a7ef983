#pragma once

#include <unordered_map>

#include "editing/network.h"

namespace graven {

// Copies nodes from one graph to another, in which their extents may be others. Symbols that a node binds are
// replaced by new ones, so one graph can be copied into another any number of times.
class Copier {
 public:
  // Nodes get the name of the target's current origin in front of their own, and its policy in place of the
  // default one.
  Copier(const Graph& source, Graph& target);

  // From now on, in the dims of every node that is copied. `extent` may be an expression.
  void replace(Dim extent, Dim value);
  bool replaces(Dim extent) const { return replaced_.contains(extent); }
  Dim operator()(Dim extent);
  Dims operator()(const Dims& extents);

  void define(Var source, Var value) { copies_[source.id()] = value; }
  // Its inputs must have been copied or defined. Results that are defined already stay as they are.
  void copy(const Node& node);
  // Empty if it has been neither.
  Var operator[](Var source) const { return copies_[source.id()]; }
  // Those of them that have copies.
  NamedVars copies_of(const NamedVars& tensors) const;

  std::string prefixed(std::string_view name) const { return prefix_ + std::string(name); }

 private:
  using DimMap = std::unordered_map<Dim, Dim, DimHash>;

  void renew(Dim symbol);
  Origin origin_of(const Node& node) const;
  GraphPtr copy_body(const Graph& body, const Node& owner) const;

  Graph& target_;
  std::string prefix_;
  ExecutionPolicy policy_;
  Vars copies_;
  DimMap replaced_, computed_;
};

}  // namespace graven
