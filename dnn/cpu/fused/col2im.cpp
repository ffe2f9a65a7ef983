#include "dnn/cpu/fused/family.h"
#include "dnn/cpu/ops/windows.h"
#include "dnn/operators.h"
#include "schema/tensor.h"

namespace graven::dnn::cpu {
namespace {

struct SlidingWindowTranspose {
  static constexpr std::string_view name = "SlidingWindowTranspose";
};

// Whether it swaps the two halves of the axes after the samples and the channels.
bool puts_taps_last(const Problem& transpose) {
  const Axes& permutation = transpose.as<op::Transpose>()->permutation;
  if (permutation.size() < 4) return false;
  Axes swapped = all_axes(permutation.size());
  std::rotate(swapped.begin() + 2, swapped.begin() + 1 + std::ssize(swapped) / 2, swapped.end());
  return permutation == swapped;
}

Match match(const Dag& dag) {
  return dag.path(
      {{puts_taps_last}, {[](const Problem& problem) { return problem.is<SlidingWindowTranspose>(); }}});
}

KernelPtr create(const Fusion& fusion) {
  return sum_patches(fusion[1], /*taps_first=*/true);
}

}  // namespace

FusionRules col2im_rules() {
  return {{"Transpose", "col2im", match, create}};
}

}  // namespace graven::dnn::cpu
