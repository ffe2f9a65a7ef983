#pragma once

#include "base/parts.h"
#include "dnn/cpu/simd/activation.h"
#include "dnn/operators.h"
#include "schema/activation.h"
#include "schema/elemwise.h"

namespace graven::dnn::cpu::simd {

// Other operators need no more than arithmetic and square roots.
inline constexpr bool kNeedsFunctions =
    kHasOperator<op::Elemwise> || kHasOperator<op::FusedElemwise> || kHasOperator<op::Softmax>;

// Else loops only move and reduce.
inline constexpr bool kLoopsCalculate =
    kNeedsFunctions || kHasOperator<op::LayerNorm> || kHasOperator<op::Resize> ||
    has_part(Part::Kind::Operator, "BatchNorm") || has_part(Part::Kind::Operator, "Iota");

// On floats. Null for the modes that networks seldom spend time in, and those with a bool.
RowFunction row_function(schema::ElemwiseMode mode);

Activation make_activation(const schema::Activation& activation);

}  // namespace graven::dnn::cpu::simd
