#include "importer/reshape_target.h"

#include <algorithm>

#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/reduce.h"
#include "opr/source.h"

// An element that comes from shapes is nearly always a plain extent, and the rules for -1 and 0 would turn it
// into a term that nothing equals. So they are applied only where some sizes show that the model means them.
// Under any other sizes that make such an element -1 or 0, the elements do not add up, and the run is
// refused.
namespace graven::importer {
namespace {

constexpr int64_t kTriedSizes[] = {1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 31, 32, 64, 100, 256, 1024, 5040, 65536};

Dims with_zeros_copied(Dims shape, const Dims& x) {
  for (size_t axis = 0; axis < std::min(shape.size(), x.size()); ++axis) {
    if (shape[axis] == 0) shape[axis] = x[axis];
  }
  return shape;
}

// Whether the elements of x fill this shape, whatever values the symbols have.
bool always_fits(Dims shape, const Dims& x) {
  const auto rest = std::ranges::find(shape, Dim(-1));
  if (rest != shape.end()) {
    *rest = 1;
    if (product(shape) == 0) return false;
    *rest = floor_div(product(x), product(shape));
  }
  return product(shape) == product(x);
}

void mark_at_sizes(const Dims& shape, const Dims& x, bool zero_copies, Substitution& sizes,
                   std::vector<bool>& is_special) {
  const Dims given = sizes(shape);
  const Dims extents = sizes(x);
  const bool has_elements = std::ranges::all_of(extents, [](Dim extent) { return extent.value() > 0; });
  if (!has_elements || !always_fits(zero_copies ? with_zeros_copied(given, extents) : given, extents)) return;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!shape[axis].is_constant() && (given[axis] == -1 || given[axis] == 0)) is_special[axis] = true;
  }
}

void mark_special_elements(const Dims& shape, const Dims& x, bool zero_copies,
                           std::vector<bool>& is_special) {
  Dims all = shape;
  all.insert(all.end(), x.begin(), x.end());
  const Dims symbols = symbols_in(all);
  for (int64_t size : kTriedSizes) {
    // All equal, rising and falling.
    for (int64_t slope : {0, 1, -1}) {
      Substitution sizes;
      for (int64_t index = 0; index < std::ssize(symbols); ++index)
        sizes.bind(symbols[index], size * (1 + (slope < 0 ? std::ssize(symbols) - 1 : 0) + slope * index));
      try {
        mark_at_sizes(shape, x, zero_copies, sizes, is_special);
      } catch (const Error&) {
        continue;  // The model divides by zero or overflows at these sizes.
      }
    }
  }
}

// Applies the rules with operators.
Var resolved(Var x, Var shape, bool zero_copies) {
  Graph& graph = x.graph();
  const int64_t rank = product(shape.shape()).value();
  Var extents = opr::reshape(opr::cast(shape, DType::Int64), {rank});
  const auto equals = [&](double value) { return opr::elemwise(ElemwiseMode::Equal, {extents, value}); };
  if (zero_copies) {
    Dims own = x.shape();
    own.resize(rank, -2);  // There is nothing to copy, which a run refuses.
    extents = opr::where(equals(0), opr::dim_values(graph, own, {rank}), extents);
  }
  const Var others = opr::reduce(schema::ReduceMode::Product, opr::where(equals(-1), 1.0, extents), {0});
  const Var rest =
      opr::dim_values(graph, {product(x.shape())}, {}) / opr::elemwise(ElemwiseMode::Max, {others, 1.0});
  return opr::where(equals(-1), rest, extents);
}

}  // namespace

Dims reshape_target(Var x, Var shape, bool zero_copies, Target& target) {
  Dims given;
  std::vector<bool> is_special;
  for (const std::optional<Dim>& known : target.known_elements(shape)) {
    require(known != 0 || !zero_copies || given.size() < x.rank(), "it copies axis {} of {}", given.size(),
            x.type());
    given.push_back(known.value_or(1));
    is_special.push_back(!known);
  }
  Dims result = zero_copies ? with_zeros_copied(given, x.shape()) : given;
  const bool is_from_shapes = std::ranges::count(is_special, true) == 0;
  if (is_from_shapes && !to_shape(given) && !always_fits(result, x.shape()))
    mark_special_elements(given, x.shape(), zero_copies, is_special);

  Shape special;
  for (int64_t axis : all_axes(given.size())) {
    if (is_special[axis]) special.push_back(axis);
  }
  if (special.empty()) return result;
  const Var positions = opr::constant(x.graph(), Tensor::of({std::ssize(special)}, special));
  const Dims extents = target.extents(opr::gather(resolved(x, shape, zero_copies), positions));
  for (size_t index = 0; index < special.size(); ++index) result[special[index]] = extents[index];
  return result;
}

}  // namespace graven::importer
