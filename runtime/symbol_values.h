#pragma once

#include "graph/dim.h"

namespace graven::runtime {

// The values that a graph's symbols have got so far in one run.
class SymbolValues {
 public:
  explicit SymbolValues(const Dims& symbols) : symbols_(symbols) {}

  // In the order of the symbols.
  const Shape& all() const { return values_; }

  void clear() { values_.clear(); }
  // Makes room for the next symbols, which have no values yet.
  void extend(size_t count) { values_.resize(values_.size() + count, kUnbound); }
  // An extent that is an unbound symbol takes this value. Any other stays as it is.
  void bind(Dim extent, int64_t value);
  // Refuses an extent with an unbound symbol.
  int64_t evaluate(Dim extent) const;

 private:
  static constexpr int64_t kUnbound = -1;

  size_t position_of(Dim symbol) const;
  std::optional<Dim> evaluate_short(Dim extent, int& terms_left) const;

  const Dims& symbols_;
  Shape values_;
};

}  // namespace graven::runtime
