#include "opr/checks.h"

#include <algorithm>

namespace graven::opr {
namespace {

// Whether broadcasting `whole` with `part` gives `whole`, since `part` is 1 wherever `whole` is: `whole` came
// from `either` with `part` among its operands, or `part` is such an extent under a cap, as a slice of a
// table of positions is.
bool absorbs(Dim whole, Dim part, int depth = 4) {
  if (whole == part || depth == 0) return whole == part;
  const auto is_capped = [&](Dim extent, Dim cap) {
    return cap.lowest() >= 1 && absorbs(whole, extent, depth - 1);
  };
  if (part.kind() == Dim::Kind::Min &&
      (is_capped(part.left(), part.right()) || is_capped(part.right(), part.left())))
    return true;
  if (whole.kind() != Dim::Kind::Min) return false;
  const Dim larger = whole.left().kind() == Dim::Kind::Max ? whole.left() : whole.right();
  if (larger.kind() != Dim::Kind::Max || whole != min(larger, larger.left() * larger.right())) return false;
  return absorbs(larger.left(), part, depth - 1) || absorbs(larger.right(), part, depth - 1);
}

// Of two extents that are equal unless one is 1. The product is smaller than the maximum only if one is 0.
Dim either(Dim x, Dim y) {
  if (absorbs(x, y)) return x;
  if (absorbs(y, x)) return y;
  return x.lowest() >= 1 && y.lowest() >= 1 ? max(x, y) : min(max(x, y), x * y);
}

}  // namespace

void require_rank(const TensorType& type, size_t least, size_t most, std::string_view what) {
  if (type.rank() >= least && type.rank() <= most) return;
  if (least == most) fail("{} is {}, but must have rank {}", what, type, least);
  fail("{} is {}, but must have rank {} to {}", what, type, least, most);
}

void require_float(const TensorType& type, std::string_view what) {
  require(is_float(type.dtype), "{} is {}, but must be a float type", what, type.dtype);
}

void require_same_dtype(const Operands& in) {
  for (const TensorType& type : in.types) {
    require(type.dtype == in[0].dtype, "its inputs mix {} and {}", in[0].dtype, type.dtype);
  }
}

void require_shape(const TensorType& type, const Dims& expected, std::string_view what) {
  require(std::ranges::equal(type.shape, expected, may_equal), "{} has shape {}, expected {}", what,
          type.shape, expected);
}

void require_broadcasts_to(const TensorType& type, const Dims& target, std::string_view what) {
  const auto fits = [](Dim from, Dim to) { return may_equal(from, 1) || may_equal(from, to); };
  require(type.rank() <= target.size() &&
              std::equal(type.shape.rbegin(), type.shape.rend(), target.rbegin(), fits),
          "{} has shape {}, which does not broadcast to {}", what, type.shape, target);
}

void require_no_activation(const schema::Activation& activation) {
  require(activation.kind() == schema::ActivationKind::Identity, "it takes no activation");
}

Dim unify(Dim a, Dim b) {
  return b.is_constant() ? b : a;
}

Dims broadcast(const Dims& a, const Dims& b) {
  Dims result(std::max(a.size(), b.size()));
  for (size_t back = 1; back <= result.size(); ++back) {
    const Dim x = back <= a.size() ? a[a.size() - back] : 1;
    const Dim y = back <= b.size() ? b[b.size() - back] : 1;
    require(may_equal(x, y) || may_equal(x, 1) || may_equal(y, 1), "shapes {} and {} do not broadcast", a, b);
    Dim& extent = result[result.size() - back];
    if (x == y || y == 1 || !may_equal(x, 1)) {
      extent = y == 1 || may_equal(y, 1) ? x : unify(x, y);
    } else {
      extent = x == 1 || !may_equal(y, 1) ? y : either(x, y);
    }
  }
  return result;
}

Dim window_positions(const Window& window, size_t axis, Dim extent, Dim taps, bool ceil_mode) {
  const int64_t stride = window.stride(axis);
  require(!provably_less(taps, 1), "its window is empty along spatial axis {}", axis);
  if (window.pad_mode != PadMode::Explicit) return ceil_div(extent, Dim(stride));
  const Dim span = (taps - 1) * window.dilation(axis) + 1;
  const Dim padded = extent + window.pad_begin(axis) + window.pad_end(axis);
  const Dim slack = padded - span + (ceil_mode ? stride - 1 : 0);
  require(!provably_less(slack, 0),
          "its window spans {} pixels, but spatial axis {} has only {} with padding", span, axis, padded);
  const Dim positions = floor_div(slack, stride) + 1;
  // Rounding up must not add a window that starts beyond the image.
  return ceil_mode ? min(positions, ceil_div(extent + window.pad_begin(axis), Dim(stride))) : positions;
}

Shape constant_integers(const Operands& in, size_t index, std::string_view what) {
  require(in.constants[index] && is_integer(in[index].dtype), "{} must be an integer constant", what);
  return in.constants[index].to_vector<int64_t>();
}

}  // namespace graven::opr
