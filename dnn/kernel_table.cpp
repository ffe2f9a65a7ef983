#include "dnn/kernel_table.h"
#include <algorithm>
#include <set>

namespace graven::dnn {

Preference KernelTable::preference(const Problem& problem) const {
  for (const Selector select : selectors) {
    if (Preference names = select(problem); !names.empty()) return names;
  }
  return {};
}

KernelTable KernelTable::without(const std::vector<std::string>& names) const {
  std::set<std::string_view> known;
  for (const Algorithm& algorithm : algorithms) known.insert(algorithm.name);
  for (const FusionRule& rule : fusion_rules) known.insert(rule.name);
  for (const std::string& name : names) {
    if (!known.contains(name))
      fail("there is no algorithm or fusion rule '{}'; there are {}", name, join(known));
  }
  KernelTable rest = *this;
  const auto is_named = [&](const auto& row) { return std::ranges::count(names, row.name) > 0; };
  std::erase_if(rest.algorithms, is_named);
  std::erase_if(rest.fusion_rules, is_named);
  return rest;
}

}  // namespace graven::dnn
