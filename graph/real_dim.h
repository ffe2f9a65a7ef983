#pragma once

#include <bit>
#include <utility>

#include "base/dtype.h"
#include "graph/dim.h"

namespace graven {

// Float arithmetic on extents. Nothing is regrouped: each step is taken in float64 once the symbols have
// values. A step followed by `rounded_to` gives exactly what that step gives in the narrower type.
class RealDim {
 public:
  RealDim(double value) : term_(std::bit_cast<int64_t>(value)) {}
  static RealDim from_integer(Dim integer) { return from_term(Dim::apply(Dim::Kind::ToReal, integer, 0)); }
  // A Dim of a real kind, or a constant that holds the bits of a float64.
  static RealDim from_term(Dim term);

  Dim term() const { return term_; }
  std::optional<double> constant() const;
  // Whether it is finite for every value of the symbols.
  bool is_bounded() const;

  RealDim rounded_to(DType dtype) const;
  // As Cast does it: towards zero.
  Dim to_integer() const { return Dim::apply(Dim::Kind::ToInteger, term_, 0); }

 private:
  Dim term_;
};

RealDim operator+(RealDim a, RealDim b);
RealDim operator-(RealDim a, RealDim b);
RealDim operator-(RealDim a);
RealDim operator*(RealDim a, RealDim b);
RealDim operator/(RealDim a, RealDim b);
RealDim min(RealDim a, RealDim b);
RealDim max(RealDim a, RealDim b);
RealDim floor(RealDim a);
RealDim ceil(RealDim a);
// Halves go to even.
RealDim round(RealDim a);
RealDim sqrt(RealDim a);

// For Dim itself, on the kinds from ToInteger on.
Dim evaluate_real_term(Dim::Kind kind, int64_t left, int64_t right);
std::pair<double, double> bounds_of_real_term(Dim::Kind kind, Dim left, Dim right);

}  // namespace graven
