#pragma once

#include <span>

#include "base/parts.h"
#include "dnn/fusion.h"

namespace graven::dnn {

// Algorithms or fusion rules that a runtime for given models holds or leaves out together.
template <class Rows>
struct Family {
  consteval Family(std::string_view name, Rows (*rows)())
      : name(name), rows(has_part(Part::Kind::Family, name) ? rows : nullptr) {}

  std::string_view name;
  Rows (*rows)();  // Null if this build lacks them.
};

template <class Rows>
using Families = std::span<const Family<Rows>>;

template <class Rows>
Rows rows_of(Families<Rows> families) {
  Rows all;
  for (const Family<Rows>& family : families) {
    if (family.rows == nullptr) continue;
    const Rows rows = family.rows();
    all.insert(all.end(), rows.begin(), rows.end());
  }
  return all;
}

// The tables, each in the order in which its rows are tried.
namespace cpu {
Families<Algorithms> algorithm_families();
Families<FusionRules> fusion_families();
}  // namespace cpu

namespace reference {
Families<Algorithms> families();
}

}  // namespace graven::dnn
