#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "base/dtype.h"

// What this build holds. That is everything, except in a runtime for given models. Tables ask at compile
// time, so the linker drops what they leave out. Every file that includes this is built again for other
// models.
namespace graven {

struct Part {
  enum class Kind { Model, Operator, DType, Family, Node };

  Kind kind;
  std::string_view name;

  auto operator<=>(const Part&) const = default;
};

#ifdef GRAVEN_PARTS
// As `graven parts` has listed them.
inline constexpr Part kListedParts[] = {
#include GRAVEN_PARTS
};
inline constexpr std::span<const Part> kGivenParts = kListedParts;
#else
inline constexpr std::span<const Part> kGivenParts;
#endif

inline constexpr bool kHasAllParts = kGivenParts.empty();

constexpr bool has_part(Part::Kind kind, std::string_view name) {
  return kHasAllParts || std::ranges::find(kGivenParts, Part{kind, name}) != kGivenParts.end();
}

template <class Op>
inline constexpr bool kHasOperator = has_part(Part::Kind::Operator, Op::name);

template <class T>
inline constexpr bool kHasDType = has_part(Part::Kind::DType, row_of(dtype_of<T>()).name);

}  // namespace graven
