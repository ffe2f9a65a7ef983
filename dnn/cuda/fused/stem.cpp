#include "dnn/cuda/conv/family.h"
#include "dnn/cuda/fused/family.h"
#include "dnn/cuda/gemm/select.h"
#include "dnn/cuda/gemm/sm90/implicit_gemm.h"
#include "dnn/patterns.h"

namespace graven::dnn::cuda {
namespace {

bool casts_float32(const Problem& problem) {
  return problem.is<op::Cast>() && problem.inputs[0].dtype == DType::Float32;
}

// Its image is rearranged anyway: into shared memory, or by space-to-depth.
bool is_stem(const Problem& problem) {
  if (!is_forward_convolution(problem)) return false;
  if (prefers_halo(problem)) return problem.inputs[0].shape.back() <= kMostStemChannels;
  const std::optional<Lowered> lowered = lower(problem);
  return lowered && lowered->repack;
}

Match match(const Dag& dag) {
  return dag.path({{casts_float32}, {transposes_to_nhwc}, {is_stem}});
}

KernelPtr create(const Fusion& fusion) {
  constexpr size_t kFirstOwnInput = 2;
  if (prefers_halo(fusion[2])) return halo_from_planar_float32(fusion[2], kFirstOwnInput);
  Lowered lowered = lower(fusion[2]).value();
  lowered.repack.value().is_planar_float32 = true;
  lowered.first_own_input = kFirstOwnInput;
  return make_implicit_gemm(fusion[2], lowered, TilingRule(fusion[2], lowered).tiling());
}

}  // namespace

FusionRules stem_rules() {
  return {{.op = "Cast", .name = "stem", .match = match, .create = create, .takes_rare_dtypes = true}};
}

}  // namespace graven::dnn::cuda
