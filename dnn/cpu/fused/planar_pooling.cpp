#include "dnn/cpu/fused/family.h"
#include "dnn/cpu/ops/separable_pooling.h"
#include "dnn/geometry.h"
#include "schema/pooling.h"
#include "schema/tensor.h"

namespace graven::dnn::cpu {
namespace {

// Whether it takes axis `from` to place `to`, and leaves the others in order.
bool moves_axis(const Problem& problem, size_t from, size_t to) {
  const auto* param = problem.as<op::Transpose>();
  if (param == nullptr || param->permutation.size() < 3) return false;
  Axes others = param->permutation;
  others.erase(others.begin() + static_cast<int64_t>(to));
  return param->permutation[to] == from && std::ranges::is_sorted(others);
}

bool moves_channels_last(const Problem& problem) {
  return moves_axis(problem, 1, problem.outputs[0].rank() - 1);
}

bool moves_channels_first(const Problem& problem) {
  return moves_axis(problem, problem.outputs[0].rank() - 1, 1);
}

bool pools_channels_last(const Problem& problem) {
  const auto* param = problem.as<op::Pooling>();
  return param != nullptr && param->format == schema::Format::NHWC;
}

Match match(const Dag& dag) {
  return dag.path({{moves_channels_last}, {pools_channels_last}, {moves_channels_first}});
}

KernelPtr create(const Fusion& fusion) {
  WindowGeometry g = pooling_geometry(fusion[1]);
  g.channels_last = false;
  return separable_pooling(fusion[1], g);
}

}  // namespace

FusionRules planar_pooling_rules() {
  return {{"Transpose", "planar_pooling", match, create, planar_pooling_pays}};
}

}  // namespace graven::dnn::cpu
