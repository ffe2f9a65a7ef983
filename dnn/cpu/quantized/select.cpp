#include <algorithm>
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/quantized/family.h"
#include "dnn/operators.h"
#include "dnn/quantized_geometry.h"

namespace graven::dnn::cpu {

Preference select_block_quantized(const Problem& problem) {
  if (problem.op != "BlockQuantizedMatMul") return {};
  const TensorDesc& y = problem.outputs[0];
  return {y.count() / y.shape.back() <= profile_of(problem).gemm.most_gemv_m ? "gemv" : "gemm"};
}

// VNNI multiplies bytes faster than Winograd's method can save on their 16-bit points.
Preference select_quantized(const Problem& problem) {
  const CpuProfile& profile = profile_of(problem);
  if (!problem.is<op::QuantizedConvBias>() || profile.has_vnni || !problem.is_constant(kWeightInput))
    return {};
  const WindowGeometry g = linear_geometry(problem).g;
  const bool pays = std::min(g.in_channels, g.out_channels) >= profile.quantized.least_winograd_channels &&
                    std::min(g.height.out, g.width.out) >= profile.quantized.least_winograd_extent;
  return pays ? Preference{"winograd"} : Preference();
}

}  // namespace graven::dnn::cpu
