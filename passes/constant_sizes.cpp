#include "passes/constant_sizes.h"

#include <algorithm>
#include <cmath>

namespace graven::passes {
namespace {

template <class T>
double largest_magnitude(std::span<const T> values) {
  double largest = 0;
  for (const T value : values) {
    const double size = std::abs(convert<double>(value));
    if (std::isnan(size)) return size;
    largest = std::max(largest, size);
  }
  return largest;
}

}  // namespace

bool is_moderate_factor(double size) {
  return size == 0 || (std::abs(size) >= 0x1p-64 && std::abs(size) <= 0x1p24);
}

bool is_small_offset(double size) {
  return std::abs(size) < 0x1p10;
}

double ConstantSizes::of(Var var) {
  if (!known_.contains(var.id())) known_[var.id()] = measure(var);
  return known_[var.id()];
}

double ConstantSizes::measure(Var var) {
  if (!var.node->foldable) return NAN;
  try {
    const Tensor value = evaluator_.value_of(var);
    return visit(value.dtype(), [&]<class T>(T) {
      return largest_magnitude(std::span(reinterpret_cast<const T*>(value.data()), value.count()));
    });
  } catch (const Error&) {
    return NAN;  // It is too large to compute before the model runs.
  }
}

}  // namespace graven::passes
