#pragma once

#include "importer/scope.h"

// Ranks are static, but the branches of an If may differ in them, as around PyTorch's squeeze(dim). The nodes
// that depend on such an If are then converted for each branch, more and more of them, until
//
// - the ranks agree again, and those nodes become part of the branches; or
// - one branch does not suit them, or the rank that an output declares. The other is then taken for granted,
//   and a run refuses inputs that ask for the first.
namespace graven::importer {

// For the divergence of nodes[first]. It may reorder the nodes from there on, and gives the position to go on
// from. If nothing settles it, it throws the divergence on.
size_t settle(const Divergence& divergence, Scope& scope, Scope::Nodes& nodes, size_t first,
              const std::vector<OnnxOutput>& outputs);

}  // namespace graven::importer
