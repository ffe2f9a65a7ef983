#pragma once

#include <string>
#include <vector>
#include "dnn/algorithm.h"
#include "dnn/fusion.h"

namespace graven::dnn {

// Names of algorithms, the one that should be fastest first.
using Preference = std::vector<std::string>;

// A family's rule. It gives nothing for a problem that is not the family's.
using Selector = Preference (*)(const Problem& problem);

// All that a back end offers.
struct KernelTable {
  // Where no preferred one applies, the first that takes the problem is used, and a naive one last.
  Algorithms algorithms;
  std::vector<Selector> selectors;
  FusionRules fusion_rules;

  Preference preference(const Problem& problem) const;
  // Leaves out algorithms and fusion rules. Refuses an unknown name, and lists the known ones.
  KernelTable without(const std::vector<std::string>& names) const;
};

}  // namespace graven::dnn
