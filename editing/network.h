#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/rewriter.h"

// Editing whole graphs: finding tensors by name, cutting, calling and rewriting. See docs/graphs.md.
namespace graven {

using NamedVars = std::map<std::string, Var>;

// A graph, with what its source says about it.
struct Network {
  // An output, an input or a named tensor; failing that, the first result of the node of this unique name.
  Var tensor(const std::string& name) const;

  GraphPtr graph;
  NamedVars tensors;
  std::map<std::string, std::string> metadata;
};

// The part that computes these tensors, which become its outputs. It reads those in `inputs` from its caller,
// and of the old inputs keeps only those that it needs. States that it reads keep their updates.
Network cut(const Network& network, const std::vector<std::string>& outputs,
            const std::vector<std::string>& inputs = {});
// Likewise at variables, under any names.
Network cut_at(const Network& network, const std::vector<Output>& outputs,
               const std::vector<Output>& inputs = {});

// Copies the network into `target`, where it reads these variables as its inputs. Gives its outputs and its
// named tensors. Weights are shared, and so is a state that an earlier call has made. The name of the
// target's current origin goes in front of each name, and its policy to the nodes that have the default one.
NamedVars call(const Network& network, Graph& target, const NamedVars& inputs);

// As rewrite_with_bodies. The name of a tensor passes to its replacement.
Network rewrite(const Network& network, Rule rule);

// By node id. Of nodes that share a name, an input, a state or else the last one that is live has it alone,
// and the others have "#" and their id after it. A node without a name takes that of its operator.
std::vector<std::string> unique_names(const Graph& graph);

}  // namespace graven
