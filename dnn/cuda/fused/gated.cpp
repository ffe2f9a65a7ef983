#include "dnn/cuda/fused/family.h"
#include "dnn/cuda/gemm/select.h"
#include "dnn/cuda/gemm/sm90/implicit_gemm.h"
#include "dnn/patterns.h"

namespace graven::dnn::cuda {
namespace {

// The rows of a tile must belong to few samples.
bool is_gate(const Problem& problem) {
  const Shape& image = problem.outputs[0].shape;
  return channel_gate_of(problem) && image[1] * image[2] * (kScaledSamples - 1) >= kScaledTileM - 1;
}

bool is_pointwise(const Problem& problem) {
  const std::optional<Lowered> lowered = is_forward_convolution(problem) ? lower(problem) : std::nullopt;
  return lowered && problem.outputs[0].dtype == DType::Float16 && !lowered->repack && lowered->is_pointwise();
}

Match match(const Dag& dag) {
  return dag.path({{is_gate}, {is_pointwise}});
}

KernelPtr create(const Fusion& fusion) {
  const size_t gate = channel_gate_of(fusion[0]).value();
  Lowered lowered = lower(fusion[1]).value();
  lowered.x_input = 1 - gate;
  lowered.factors_input = gate;
  lowered.first_own_input = 2;
  GemmTiling tiling = TilingRule(fusion[1], lowered).blocks();
  tiling.m = kScaledTileM;
  return make_implicit_gemm(fusion[1], lowered, tiling);
}

}  // namespace

FusionRules gated_rules() {
  return {{"Elemwise", "gated_gemm", match, create, gated_pays}};
}

}  // namespace graven::dnn::cuda
