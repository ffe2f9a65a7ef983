#include "opr/fake_quantization.h"

#include "opr/checks.h"

namespace graven::opr {
namespace {

// x is input 0 of a forward operator and input 1 of a backward one.
TensorTypes like_x(const schema::LevelsParam& param, const Operands& in, size_t x, size_t outputs) {
  require(param.qmin <= param.qmax, "qmin {} is above qmax {}", param.qmin, param.qmax);
  require_same_dtype(in);
  require_float(in[x], "x");
  require_shape(in[0], in[x].shape, "dy");
  for (const TensorType& other : std::span(in.types).subspan(x + 1))
    require_broadcasts_to(other, in[x].shape, "a parameter");
  TensorTypes types(outputs, in[x]);
  return types;
}

}  // namespace

TensorTypes FakeQuant::infer(const Param& param, const Operands& in) {
  return like_x(param, in, 0, 1);
}

TensorTypes FakeQuantBackward::infer(const Param& param, const Operands& in) {
  return like_x(param, in, 1, 1);
}

TensorTypes TQT::infer(const Param& param, const Operands& in) {
  return like_x(param, in, 0, 1);
}

TensorTypes TQTBackward::infer(const Param& param, const Operands& in) {
  return like_x(param, in, 1, 2);
}

TensorTypes LSQ::infer(const Param& param, const Operands& in) {
  return like_x(param, in, 0, 1);
}

TensorTypes LSQBackward::infer(const Param& param, const Operands& in) {
  return like_x(param, in, 1, 2);
}

}  // namespace graven::opr
