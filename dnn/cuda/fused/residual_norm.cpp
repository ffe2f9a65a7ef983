#include "dnn/cuda/fused/family.h"
#include "dnn/cuda/ops/family.h"
#include "dnn/operators.h"
#include "schema/elemwise.h"

namespace graven::dnn::cuda {
namespace {

bool adds_equal_shapes(const Problem& problem) {
  const auto* param = problem.as<op::Elemwise>();
  return param != nullptr && param->mode == schema::ElemwiseMode::Add &&
         problem.inputs[0].shape == problem.inputs[1].shape;
}

bool is_layer_norm(const Problem& problem) {
  return problem.is<op::LayerNorm>();
}

Match match(const Dag& dag) {
  return dag.path({{adds_equal_shapes}, {is_layer_norm}});
}

KernelPtr create(const Fusion& fusion) {
  return layer_norm_kernel(fusion[1], /*adds=*/true);
}

}  // namespace

FusionRules residual_norm_rules() {
  return {{"Elemwise", "residual_norm", match, create}};
}

}  // namespace graven::dnn::cuda
