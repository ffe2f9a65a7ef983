#include "dnn/cpu/conv/select.h"
#include "dnn/cpu/attention/unpacked_attention.h"
#include "dnn/cpu/fused/family.h"
#include "dnn/cpu/fused/member.h"
#include "dnn/cpu/loops/family.h"
#include "dnn/family.h"

namespace graven::dnn::cpu {
namespace {

bool exceeds(const TensorDesc& tensor, double share_of_cache, const CpuProfile& profile) {
  return static_cast<double>(tensor.bytes()) > share_of_cache * static_cast<double>(profile.l2_bytes);
}

bool suits_lines(const Problem& convolution) {
  const CpuProfile& profile = profile_of(convolution);
  const WindowGeometry g = convolution_geometry(convolution);
  return !exceeds(convolution.inputs[1], profile.fused.most_line_filter, profile) &&
         g.width.out >= profile.fused.least_line_pixels &&
         (g.taps() == 1 || g.in_channels <= profile.fused.most_line_channels);
}

}  // namespace

bool separable_pays(const Fusion& fusion) {
  const CpuProfile& profile = profile_of(fusion[0]);
  const auto is_large = [&](const Problem& part) {
    return exceeds(part.outputs[0], profile.fused.least_separable_link, profile);
  };
  const bool has_stem = fusion[0].is<op::Transpose>();
  const size_t middle = has_stem ? 2 : convolution_geometry(fusion[0]).groups == 1 ? 1 : 0;
  if (!prefers_depthwise(fusion[middle]) || !is_large(fusion[middle == 0 ? 0 : middle - 1])) return false;
  if (middle == 1 && !suits_lines(fusion[0])) return false;
  if (!fusion.kept.empty()) return is_large(fusion[middle]);
  return middle + 1 == fusion.parts.size() || suits_lines(fusion.parts.back());
}

bool planar_pays(const Fusion& fusion) {
  const Problem& convolution = fusion[fusion[0].is<op::Transpose>() ? 1 : 0];
  if (prefers_dots(convolution) && !fusion[0].is<op::Transpose>()) return false;
  if (prefers_planar(convolution)) return true;
  if (!is_forward_convolution(convolution)) return false;
  const CpuProfile& profile = profile_of(convolution);
  const WindowGeometry g = convolution_geometry(convolution);
  if (g.width.out < profile.convolution.least_planar_width) return false;
  if (fusion[0].is<op::Transpose>() && g.out_channels <= profile.convolution.most_planar_outputs) return true;
  // Lines at a stride are copied apart and are short, while the channels fill vectors.
  if (g.width.stride > 1 && g.groups >= profile.float_lanes) return false;
  // Each group would pick its channels out of all of an image in NHWC.
  if (g.groups > 1 && !fusion[0].is<op::Transpose>()) return false;
  return fusion.parts.back().is<op::Transpose>() &&
         g.taps() * g.group_inputs() <= profile.fused.most_planar_terms;
}

// An image in the cache is cheap to scale.
bool gated_pays(const Fusion& fusion) {
  const CpuProfile& profile = profile_of(fusion[0]);
  const WindowGeometry g = convolution_geometry(fusion[1]);
  return suits_lines(fusion[1]) &&
         exceeds(fusion[0].outputs[0], profile.fused.least_elemwise_input, profile) &&
         g.in_pixels() >= profile.fused.least_gated_pixels * profile.threads * g.out_channels;
}

bool pointwise_pays(const Fusion& fusion) {
  const CpuProfile& profile = profile_of(fusion[0]);
  const double least =
      fusion[0].is<op::Concat>() ? profile.fused.least_joined_input : profile.fused.least_elemwise_input;
  return exceeds(fusion[0].outputs[0], least, profile);
}

// Vectors are better filled by many channels than by the rows of a tiny plane.
bool planar_pooling_pays(const Fusion& fusion) {
  const WindowGeometry g = pooling_geometry(fusion[1]);
  const int64_t two_vectors = 2 * profile_of(fusion[1]).float_lanes;
  return g.width.in > two_vectors || g.in_channels < two_vectors;
}

// A scatter by itself may work in place, which beats copying a tensor that is far larger than its indices.
bool shared_indices_pay(const Fusion& fusion) {
  return fusion[1].inputs[1].bytes() >= fusion[1].outputs[0].bytes() / 4;
}

bool narrow_keys_pay(const Fusion& fusion) {
  return prefers_unpacked_attention(fusion[2]);
}

bool opens_separable(const Dag& dag, size_t convolution) {
  return std::ranges::any_of(dag.readers(convolution), [&](const Dag::Reader& reader) {
    return is_image_convolution(dag[reader.node]) && separable_pays({{dag[convolution], dag[reader.node]}});
  });
}

Families<FusionRules> fusion_families() {
  static constexpr Family<FusionRules> kFamilies[] = {
      {"fused_float_epilogue", float_epilogue_rules},
      {"fused_separable", separable_rules},
      {"fused_planar", planar_rules},
      {"fused_stem", stem_rules},
      {"fused_gated", gated_rules},
      {"fused_pointwise", pointwise_rules},
      {"fused_planar_pooling", planar_pooling_rules},
      {"fused_shared_index", shared_index_rules},
      {"fused_byte_table", byte_table_rules},
      {"fused_col2im", col2im_rules},
      {"fused_narrow_keys", narrow_key_rules},
      {"fused_loop", loop_rules},
  };
  return kFamilies;
}

FusionRules fusion_rules() {
  return rows_of(fusion_families());
}

}  // namespace graven::dnn::cpu
