#include <algorithm>
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/quantized/family.h"
#include "dnn/cpu/quantized/gemm.h"
#include "dnn/operators.h"
#include "dnn/quantized_geometry.h"

namespace graven::dnn::cpu {
namespace {

// Of the neighbours along K, the share that could saturate 16 bits. Only speed depends on it, and each plan
// asks again, so a corner of the weights stands for all.
double share_of_saturating_pairs(const Problem& problem) {
  constexpr int64_t kOutputs = 128, kPairs = 16;
  const LinearGeometry linear = linear_geometry(problem);
  const int64_t outputs = std::min(linear.g.out_channels, kOutputs);
  const int64_t pairs = std::min(linear.g.group_inputs() / 2, kPairs);
  if (pairs == 0) return 1;
  const auto* w = reinterpret_cast<const int8_t*>(problem.constants[kWeightInput].data());
  const int64_t stride = linear.w_strides.channel;
  double saturating = 0;
  for (int64_t output = 0; output < outputs; ++output) {
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const int8_t* first = w + linear.weight_at(0, output, 0) + 2 * pair * stride;
      if (std::abs(first[0] + first[stride]) > simd::kMostShortWeight) ++saturating;
    }
  }
  return saturating / static_cast<double>(outputs * pairs);
}

}  // namespace

simd::IntegerMethod select_integer_method(const Problem& problem) {
  using enum simd::IntegerMethod;
  const CpuProfile& profile = profile_of(problem);
  if (profile.has_vnni) return Vnni;
  // A single row waits for its weights, which the widened method doubles, and minds no saturating pairs.
  const bool is_one_row = problem.outputs[0].count() == linear_geometry(problem).g.out_channels;
  const bool has_short_sums =
      simd::integer_gemm_kernels(ShortSums) != nullptr && problem.is_constant(kWeightInput) &&
      (is_one_row || share_of_saturating_pairs(problem) <= profile.quantized.most_saturating_pairs);
  return has_short_sums ? ShortSums : Widened;
}

// VNNI multiplies bytes faster than Winograd's method can save on their 16-bit points.
Preference select_quantized(const Problem& problem) {
  const CpuProfile& profile = profile_of(problem);
  if (problem.is<op::QuantizedMatMul>() && !problem.is_constant(kWeightInput)) {
    const LinearGeometry linear = linear_geometry(problem);
    if (linear.g.batch * linear.g.width.out <= profile.gemm.most_gemv_m * linear.filters) return {"unpacked"};
  }
  if (!problem.is<op::QuantizedConvBias, op::QuantizedMatMul>() || profile.has_vnni ||
      !problem.is_constant(kWeightInput))
    return {};
  const WindowGeometry g = linear_geometry(problem).g;
  const bool pays = std::min(g.in_channels, g.out_channels) >= profile.quantized.least_winograd_channels &&
                    std::min(g.height.out, g.width.out) >= profile.quantized.least_winograd_extent;
  Preference names;
  if (pays && problem.is<op::QuantizedConvBias>()) names.emplace_back("winograd");
  if (select_integer_method(problem) == simd::IntegerMethod::ShortSums) names.emplace_back("gemm_short");
  return names;
}

}  // namespace graven::dnn::cpu
