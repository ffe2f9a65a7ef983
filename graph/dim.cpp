#include "graph/dim.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>
#include <unordered_set>

#include "base/fork_guard.h"
#include "base/hash.h"
#include "graph/real_dim.h"

namespace graven {

struct Dim::Expression {
  Kind kind;
  Dim left, right;
  std::string name;
  uint64_t hash;
  int depth;
  double lowest, highest;

  bool operator==(const Expression& other) const {
    return kind == other.kind && left == other.left && right == other.right && name == other.name;
  }
};

namespace {

using Kind = Dim::Kind;

// Expressions are walked recursively.
constexpr int kMaxDepth = 500;
constexpr size_t kMaxPrinted = 400;

std::pair<double, double> bounds(Kind kind, Dim a, Dim b) {
  if (kind >= Kind::ToInteger) return bounds_of_real_term(kind, a, b);
  constexpr double kUnbounded = 1e150;  // Finite even when squared, so that no bound is ever NaN.
  const auto corners = [&](auto combine) {
    const auto [low, high] =
        std::minmax({combine(a.lowest(), b.lowest()), combine(a.lowest(), b.highest()),
                     combine(a.highest(), b.lowest()), combine(a.highest(), b.highest())});
    return std::pair(std::max(low, -kUnbounded), std::min(high, kUnbounded));
  };
  switch (kind) {
    case Kind::Add: return corners(std::plus<>());
    case Kind::Multiply: return corners(std::multiplies<>());
    case Kind::Min: return corners([](double x, double y) { return std::min(x, y); });
    case Kind::Max: return corners([](double x, double y) { return std::max(x, y); });
    case Kind::FloorDivide:
      if (b.lowest() < 0) return {-kUnbounded, kUnbounded};
      return corners([](double x, double y) { return std::floor(x / std::max(y, 1.0)); });
    default: return {0, static_cast<double>(kMaxElements)};
  }
}

void print(Dim dim, bool as_factor, std::string& text);

// As in int(float32(multiply(float32(real(w)), 1.3))).
void print_real_step(Dim dim, std::string& text) {
  constexpr const char* kNames[] = {"int",    "real", "float32", "float16", "add",   "multiply",
                                    "divide", "min",  "max",     "floor",   "round", "sqrt"};
  const auto print_operand = [&](Dim operand) {
    const std::optional<double> value = RealDim::from_term(operand).constant();
    if (value) text += fmt::format("{:.7g}", *value);
    if (!value) print(operand, false, text);
  };
  text += kNames[static_cast<int>(dim.kind()) - static_cast<int>(Kind::ToInteger)];
  text += "(";
  print_operand(dim.left());
  if (dim.kind() >= Kind::RealAdd && dim.kind() <= Kind::RealMax) {
    text += ", ";
    print_operand(dim.right());
  }
  text += ")";
}

void print(Dim dim, bool as_factor, std::string& text) {
  if (text.size() > kMaxPrinted) return;
  const auto binary = [&](const char* open, const char* middle, const char* close, bool factors, Dim right) {
    text += open;
    print(dim.left(), factors, text);
    text += middle;
    print(right, factors, text);
    text += close;
  };
  const char* open = as_factor ? "(" : "";
  const char* close = as_factor ? ")" : "";
  switch (dim.kind()) {
    case Kind::Constant: text += std::to_string(dim.value()); break;
    case Kind::Symbol: text += dim.name(); break;
    case Kind::Add: {
      const bool subtracts = dim.right().is_constant() && dim.right().value() < 0 && dim.right() != INT64_MIN;
      binary(open, subtracts ? " - " : " + ", close, false, subtracts ? -dim.right() : dim.right());
      break;
    }
    case Kind::Multiply: binary("", "*", "", true, dim.right()); break;
    case Kind::FloorDivide: binary("floor(", "/", ")", true, dim.right()); break;
    case Kind::Min: binary("min(", ", ", ")", false, dim.right()); break;
    case Kind::Max: binary("max(", ", ", ")", false, dim.right()); break;
    default: print_real_step(dim, text);
  }
}

}  // namespace

Dim Dim::intern(Kind kind, Dim left, Dim right, std::string_view name) {
  const auto depth_of = [](Dim dim) { return dim.is_constant() ? 0 : dim.expression_->depth; };
  const int depth = 1 + std::max(depth_of(left), depth_of(right));
  require(depth <= kMaxDepth, "a symbolic dimension is nested more than {} deep", kMaxDepth);
  const uint64_t hash = hash_combine(
      hash_combine(hash_combine(checksum(name), static_cast<uint64_t>(kind)), left.hash()), right.hash());
  const auto [lowest, highest] = bounds(kind, left, right);

  // Never destroyed: a Dim may be used during static destruction.
  using Table = std::unordered_set<Expression, decltype([](const Expression& entry) { return entry.hash; })>;
  static constinit ForkSafeMutex mutex;
  const std::lock_guard lock(mutex);
  static auto* table = new Table;
  Dim dim;
  dim.expression_ =
      &*table->insert({kind, left, right, std::string(name), hash, depth, lowest, highest}).first;
  return dim;
}

Dim Dim::symbol(std::string_view name) {
  require(!name.empty(), "a symbolic dimension needs a name");
  return intern(Kind::Symbol, 0, 0, name);
}

Kind Dim::kind() const {
  return is_constant() ? Kind::Constant : expression_->kind;
}

int64_t Dim::value() const {
  require(is_constant(), "the dimension '{}' must be a constant here", *this);
  return value_;
}

const std::string& Dim::name() const {
  return expression_->name;
}

Dim Dim::left() const {
  return expression_->left;
}

Dim Dim::right() const {
  return expression_->right;
}

double Dim::lowest() const {
  return is_constant() ? static_cast<double>(value_) : expression_->lowest;
}

double Dim::highest() const {
  return is_constant() ? static_cast<double>(value_) : expression_->highest;
}

uint64_t Dim::hash() const {
  return is_constant() ? hash_combine(0, value_) : expression_->hash;
}

std::optional<Shape> to_shape(std::span<const Dim> dims) {
  Shape shape;
  shape.reserve(dims.size());
  for (Dim dim : dims) {
    if (!dim.is_constant()) return std::nullopt;
    shape.push_back(dim.value());
  }
  return shape;
}

void Substitution::bind(Dim symbol, Dim value) {
  bound_[symbol] = value;
  computed_.clear();
}

Dim Substitution::operator()(Dim dim) {
  if (dim.is_constant()) return dim;
  if (dim.kind() == Kind::Symbol) return bound_.contains(dim) ? bound_[dim] : dim;
  if (const auto found = computed_.find(dim); found != computed_.end()) return found->second;
  const Dim result = Dim::apply(dim.kind(), (*this)(dim.left()), (*this)(dim.right()));
  return computed_[dim] = result;
}

Dims Substitution::operator()(const Dims& dims) {
  Dims result;
  result.reserve(dims.size());
  for (Dim dim : dims) result.push_back((*this)(dim));
  return result;
}

Dims symbols_in(std::span<const Dim> dims) {
  Dims symbols;
  Dims pending(dims.rbegin(), dims.rend());
  std::unordered_set<Dim, DimHash> seen;
  while (!pending.empty()) {
    const Dim dim = pending.back();
    pending.pop_back();
    if (dim.is_constant() || !seen.insert(dim).second) continue;
    if (dim.kind() == Kind::Symbol) {
      symbols.push_back(dim);
    } else {
      pending.insert(pending.end(), {dim.right(), dim.left()});
    }
  }
  return symbols;
}

std::string to_string(Dim dim) {
  std::string text;
  print(dim, false, text);
  return text.size() > kMaxPrinted ? text + "..." : text;
}

std::string to_string(const Dims& dims) {
  return fmt::format("[{}]", join(dims));
}

}  // namespace graven
