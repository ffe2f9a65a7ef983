#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/shape.h"

namespace graven {

// A tensor extent: a constant, or an expression over named symbols, which are never negative.
// Expressions are interned in a canonical form, so == is cheap and means "provably equal".
class Dim {
 public:
  // The kinds from ToReal on are the steps of a RealDim, and are extents only under a ToInteger.
  // clang-format off
  enum class Kind : uint8_t {
    Constant, Symbol, Add, Multiply, FloorDivide, Min, Max, ToInteger,
    ToReal, ToFloat32, ToFloat16, RealAdd, RealMultiply, RealDivide, RealMin, RealMax, RealFloor, RealRound, RealSqrt,
  };
  // clang-format on

  Dim(int64_t value = 0) : value_(value) {}
  static Dim symbol(std::string_view name);
  // The simplified result of a kind with operands. One that takes a single operand has 0 on the right.
  static Dim apply(Kind kind, Dim left, Dim right);

  Kind kind() const;
  bool is_constant() const { return expression_ == nullptr; }
  // Refuses an expression.
  int64_t value() const;
  const std::string& name() const;
  Dim left() const;
  Dim right() const;

  // Bounds that hold for every value of the symbols.
  double lowest() const;
  double highest() const;

  // Depends on structure alone, so anything ordered by it is the same in every process.
  uint64_t hash() const;
  bool operator==(const Dim&) const = default;

 private:
  friend class Polynomial;
  struct Expression;
  // Builds exactly this node, without simplifying.
  static Dim intern(Kind kind, Dim left, Dim right, std::string_view name = {});

  const Expression* expression_ = nullptr;
  int64_t value_ = 0;
};

using Dims = std::vector<Dim>;

struct DimHash {
  size_t operator()(Dim dim) const { return dim.hash(); }
};

Dim operator+(Dim a, Dim b);
Dim operator-(Dim a, Dim b);
Dim operator-(Dim a);
Dim operator*(Dim a, Dim b);
Dim floor_div(Dim a, Dim b);
Dim ceil_div(Dim a, Dim b);
Dim min(Dim a, Dim b);
Dim max(Dim a, Dim b);
Dim product(std::span<const Dim> dims);

bool provably_less(Dim a, Dim b);
bool provably_at_most(Dim a, Dim b);
// False only if the two differ for every value of the symbols.
bool may_equal(Dim a, Dim b);

inline Dims to_dims(const Shape& shape) {
  return {shape.begin(), shape.end()};
}
// Empty if any of them is an expression.
std::optional<Shape> to_shape(std::span<const Dim> dims);

// Replaces symbols. Shared subexpressions are computed once.
class Substitution {
 public:
  void bind(Dim symbol, Dim value);
  Dim operator()(Dim dim);
  Dims operator()(const Dims& dims);

 private:
  std::unordered_map<Dim, Dim, DimHash> bound_, computed_;
};

// Each symbol once, in order of appearance.
Dims symbols_in(std::span<const Dim> dims);

std::string to_string(Dim dim);
std::string to_string(const Dims& dims);

}  // namespace graven

template <>
struct fmt::formatter<graven::Dim> : graven::ToStringFormatter {};
template <>
struct fmt::formatter<graven::Dims> : graven::ToStringFormatter {};
