#include "runtime/symbol_values.h"

#include <algorithm>

namespace graven::runtime {

size_t SymbolValues::position_of(Dim symbol) const {
  const size_t position = std::ranges::find(symbols_, symbol) - symbols_.begin();
  require(position < values_.size(), "the dimension '{}' is used before it has a value", symbol);
  return position;
}

void SymbolValues::bind(Dim extent, int64_t value) {
  if (extent.kind() != Dim::Kind::Symbol) return;
  int64_t& bound = values_[position_of(extent)];
  if (bound == kUnbound) bound = value;
}

// Unlike a Substitution it allocates nothing, but it computes shared terms again.
std::optional<Dim> SymbolValues::evaluate_short(Dim extent, int& terms_left) const {
  if (--terms_left < 0) return std::nullopt;
  if (extent.is_constant()) return extent;
  if (extent.kind() == Dim::Kind::Symbol) {
    const int64_t value = values_[position_of(extent)];
    require(value != kUnbound, "nothing gives the dimension '{}' a value", extent);
    return value;
  }
  const std::optional<Dim> left = evaluate_short(extent.left(), terms_left);
  const std::optional<Dim> right = evaluate_short(extent.right(), terms_left);
  return left && right ? std::optional(Dim::apply(extent.kind(), *left, *right)) : std::nullopt;
}

int64_t SymbolValues::evaluate(Dim extent) const {
  int terms_left = 256;
  if (const std::optional<Dim> value = evaluate_short(extent, terms_left)) return value->value();
  Substitution substitution;
  for (Dim symbol : symbols_in({&extent, 1})) substitution.bind(symbol, evaluate(symbol));
  return substitution(extent).value();
}

}  // namespace graven::runtime
