#include "opr/spelled_out.h"

#include <algorithm>

#include "base/window.h"
#include "opr/elemwise.h"
#include "opr/layout.h"

namespace graven::opr {

Var activate(const schema::Activation& activation, Var x) {
  if (activation.kind() == schema::ActivationKind::Identity) return x;
  // Each kind is the mode of the same name.
  const std::string_view name = EnumNameActivationKind(activation.kind());
  const ElemwiseMode mode =
      *std::ranges::find(schema::EnumValuesElemwiseMode(), name, schema::EnumNameElemwiseMode);
  std::vector<Term> terms{x, activation.alpha(), activation.beta()};
  terms.erase(terms.begin() + signature(mode).arity, terms.end());
  return elemwise(mode, terms);
}

Var with_epilogue(Var y, const Vars& inputs, const schema::Activation& activation) {
  for (Var term : std::span(inputs).subspan(2)) y = y + term;
  return activate(activation, y);
}

Var spell_out_batch_conv_bias(BatchConvBias::Param param, const Vars& inputs) {
  const schema::Activation activation = std::exchange(param.activation, {});
  const bool channels_last = std::exchange(param.format, Format::NCHW) == Format::NHWC;
  const Var x = channels_last ? transpose(inputs[0], {0, 3, 1, 2}) : inputs[0];
  const Var w = channels_last ? transpose(inputs[1], {0, 1, 4, 2, 3}) : inputs[1];
  const Dims& f = w.shape();
  param.groups *= f[0].value();
  Var y = convolution(reshape(x, {1, f[0] * x.shape()[1], x.shape()[2], x.shape()[3]}),
                      reshape(w, {f[0] * f[1], f[2], f[3], f[4]}), param);
  y = reshape(y, {f[0], f[1], y.shape()[2], y.shape()[3]});
  return with_epilogue(channels_last ? transpose(y, {0, 2, 3, 1}) : y, inputs, activation);
}

Var spell_out_mask_convolution(const MaskConvolution::Param& param, const Vars& inputs) {
  return where(cast(inputs[2], DType::Bool), convolution(inputs[0], inputs[1], param), 0.0);
}

}  // namespace graven::opr
