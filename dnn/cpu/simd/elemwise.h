#pragma once

#include "dnn/cpu/simd/activation.h"
#include "schema/activation.h"
#include "schema/elemwise.h"

namespace graven::dnn::cpu::simd {

// On floats. Null for the modes that networks seldom spend time in, and those with a bool.
RowFunction row_function(schema::ElemwiseMode mode);

Activation make_activation(const schema::Activation& activation);

}  // namespace graven::dnn::cpu::simd
