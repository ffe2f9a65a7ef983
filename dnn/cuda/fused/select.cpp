#include "dnn/cuda/gemm/select.h"
#include "dnn/cuda/conv/depthwise.h"
#include "dnn/cuda/conv/family.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/fused/family.h"
#include "dnn/cuda/gemm/family.h"
#include "dnn/cuda/gemm/sm90/implicit_gemm.h"
#include "dnn/cuda/loops/family.h"
#include "dnn/cuda/narrow/family.h"

namespace graven::dnn::cuda {

bool squeeze_excite_pays(const Fusion& fusion) {
  const GpuProfile& profile = profile_of(fusion[0]);
  const bool has_depthwise = !fusion.kept.empty();
  if (has_depthwise && !prefers_depthwise_strips(fusion[0])) return false;
  const std::span<const Problem> gate = std::span(fusion.parts).last(3);
  const Shape& x = gate[0].inputs[0].shape;
  const int64_t summed = has_depthwise
                             ? DepthwiseStrips(convolution_geometry(fusion[0]), profile.hardware).count()
                             : x[1] * x[2];
  return summed * x[3] <= profile.squeeze_excite.most_elements &&
         gate[1].inputs[1].count() + gate[2].inputs[1].count() <= profile.squeeze_excite.most_weights;
}

bool gated_pays(const Fusion& fusion) {
  const Lowered lowered = lower(fusion[1]).value();
  return !TilingRule(fusion[1], lowered).libraries_beat_blocks();
}

// Wherever the product alone would go to the same kernel.
bool glu_pays(const Fusion& fusion) {
  const Problem& product = fusion[0];
  const Lowered lowered = lower(product).value();
  const std::string name = algorithm_name(TilingRule(product, lowered).tiling());
  return std::ranges::count(device_of(product).kernels().preference(product), name) > 0;
}

bool gemv_pays(const Fusion& fusion) {
  return std::ranges::any_of(fusion.parts, prefers_gemv);
}

FusionRules fusion_rules() {
  FusionRules all;
  for (const FusionRules& rules : {stem_rules(), squeeze_excite_rules(), gated_rules(), glu_rules(),
                                   gemv_rules(), cached_attention_rules(), loop_rules()})
    all.insert(all.end(), rules.begin(), rules.end());
  return all;
}

}  // namespace graven::dnn::cuda
