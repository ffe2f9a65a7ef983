#include <algorithm>

#include "dnn/cuda/fused/family.h"
#include "dnn/cuda/fused/gating.h"
#include "dnn/cuda/gemm/select.h"
#include "dnn/cuda/gemm/sm90/implicit_gemm.h"
#include "dnn/operators.h"
#include "schema/indexing.h"

namespace graven::dnn::cuda {
namespace {

// Whether its filters and its bias may be packed in any order, and nothing follows their sum.
bool is_plain_product(const Problem& problem) {
  const std::optional<Lowered> lowered = lower(problem);
  if (!lowered || lowered->repack || lowered->given.groups > 1) return false;
  const EpiloguePlan epilogue(problem);
  return epilogue.activation().kind == schema::ActivationKind::Identity && !epilogue.has_z() &&
         (!epilogue.has_bias() || (epilogue.is_per_channel() && problem.is_constant(2)));
}

// 0 or 1, for a Slice that takes a half of the last axis and all of the others.
std::optional<int> half_taken_by(const Problem& problem) {
  if (!problem.is<op::Slice>()) return std::nullopt;
  const Shape& steps = problem.param.as<schema::SliceParam>().steps;
  if (steps != Shape(steps.size(), 1)) return std::nullopt;
  const Shape& half = problem.outputs[0].shape;
  Shape whole = half;
  whole.back() *= 2;
  const int64_t start = problem.dims[half.size() - 1];
  if (problem.inputs[0].shape != whole || start % half.back() != 0) return std::nullopt;
  return start / half.back();
}

Match match(const Dag& dag) {
  const std::vector<Dag::Reader> slices = dag.readers(dag.root());
  if (slices.size() != 2 || !is_plain_product(dag[dag.root()])) return {};
  const auto [first, second] = std::minmax(slices[0].node, slices[1].node);
  const std::optional<int> one = half_taken_by(dag[first]), other = half_taken_by(dag[second]);
  const std::optional<size_t> gating = gating_between(dag, first, second);
  if (!one || !other || one == other || !gating) return {};
  return {.nodes = {dag.root(), first, second, *gating}};
}

KernelPtr create(const Fusion& fusion) {
  const Gating gating = gating_of(fusion.parts.back()).value();
  const size_t gate_part = std::span(fusion.sources).last(2)[gating.gate_input].value();
  Lowered lowered = lower(fusion[0]).value();
  lowered.glu = {half_taken_by(fusion[gate_part]).value(), {gating.activation.kind()}};
  return make_implicit_gemm(fusion[0], lowered, TilingRule(fusion[0], lowered).tiling());
}

}  // namespace

FusionRules glu_rules() {
  return rooted_at(
      {op::MatMul::name, op::Convolution::name, op::ConvBias::name},
      {{.name = "glu_gemm", .match = match, .create = create, .pays = glu_pays, .takes_rare_dtypes = true}});
}

}  // namespace graven::dnn::cuda
