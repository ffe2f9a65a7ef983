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

// On floats. Null for the modes that networks seldom spend time in, and those with a bool.
RowFunction row_function(schema::ElemwiseMode mode);

// out[row][i] = f(a[row][i], b[row]). `out` may be `a`. Null but for arithmetic.
using PerRowFunction = void (*)(const float* a, const float* b, float* out, int64_t rows, int64_t length);
PerRowFunction per_row_function(schema::ElemwiseMode mode);

Activation make_activation(const schema::Activation& activation);

}  // namespace graven::dnn::cpu::simd
