#include "dnn/rectified.h"

#include "schema/convolution.h"
#include "schema/elemwise.h"
#include "schema/matmul.h"

namespace graven::dnn {
namespace {

bool rectifies(const schema::Activation& activation) {
  return activation.kind() == schema::ActivationKind::Relu ||
         (activation.kind() == schema::ActivationKind::Clip && activation.alpha() == 0);
}

}  // namespace

bool rectifies(const Problem& problem) {
  const Param& param = problem.param;
  if (problem.op == "ConvBias") return rectifies(param.as<schema::ConvolutionParam>().activation);
  if (problem.op == "MatMul") return rectifies(param.as<schema::MatMulParam>().activation);
  if (problem.op == "Elemwise") return param.as<schema::ElemwiseParam>().mode == schema::ElemwiseMode::Relu;
  return problem.op == "FusedElemwise" &&
         param.as<schema::FusedElemwiseParam>().program.back().mode() == schema::ElemwiseMode::Relu;
}

}  // namespace graven::dnn
