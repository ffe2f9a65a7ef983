#pragma once

#include "dnn/cpu/simd/activation.h"
#include "schema/activation.h"
#include "schema/elemwise.h"

namespace graven::dnn::cpu::simd {

// Bools are 0 and 1. Null for a mode that has no vector form.
RowFunction row_function(schema::ElemwiseMode mode);

Activation make_activation(const schema::Activation& activation);

}  // namespace graven::dnn::cpu::simd
