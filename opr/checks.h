#pragma once

#include <string_view>

#include "base/window.h"
#include "graph/operator.h"
#include "schema/activation.h"

// Pieces that shape rules share. `what` names an operand in the error message.
namespace graven::opr {

void require_rank(const TensorType& type, size_t least, size_t most, std::string_view what);
void require_float(const TensorType& type, std::string_view what);
void require_same_dtype(const Operands& in);
void require_shape(const TensorType& type, const Dims& expected, std::string_view what);
void require_broadcasts_to(const TensorType& type, const Dims& target, std::string_view what);
void require_no_activation(const schema::Activation& activation);

// Of two extents that have to be equal, the one that says more.
Dim unify(Dim a, Dim b);

// NumPy's rule.
Dims broadcast(const Dims& a, const Dims& b);

// How many positions a window of `taps` pixels takes along a spatial axis.
Dim window_positions(const Window& window, size_t axis, Dim extent, Dim taps, bool ceil_mode = false);

// The values of an input that has to be an integer constant.
Shape constant_integers(const Operands& in, size_t index, std::string_view what);

}  // namespace graven::opr
