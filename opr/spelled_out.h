#pragma once

#include "opr/convolution.h"

// Operators in terms of more general ones, for gradient rules and passes alike.
namespace graven::opr {

Var activate(const schema::Activation& activation, Var x);
// activation(y + bias + z), from the inputs of a ConvBias or MatMul.
Var with_epilogue(Var y, const Vars& inputs, const schema::Activation& activation);

// The samples, whose number must be a constant, become the groups of one convolution.
Var spell_out_batch_conv_bias(BatchConvBias::Param param, const Vars& inputs);
Var spell_out_mask_convolution(const MaskConvolution::Param& param, const Vars& inputs);

}  // namespace graven::opr
