#include "dnn/cuda/device.h"
#include "dnn/cuda/quantized/family.h"
#include "dnn/cuda/quantized/gemm.h"
#include "dnn/geometry.h"
#include "dnn/quantized_geometry.h"

namespace graven::dnn::cuda {

// The largest tile reads least, but too few of them share a multiprocessor for that to pay as a rule.
Preference select_quantized(const Problem& problem) {
  if (!problem.is<op::QuantizedBatchConvBias, op::QuantizedConvBias, op::QuantizedMatMul>()) return {};
  const GpuProfile& profile = profile_of(problem);
  const WindowGeometry g = linear_geometry(problem).g;
  const int64_t tiles = ceil_div(g.batch * g.out_pixels(), 128) * ceil_div(g.out_channels, kStripColumns);
  const bool fills_chip = tiles >= profile.least_tall_integer_tiles * profile.hardware.multiprocessors;
  return {fills_chip ? "warpgroup_128x64" : "warpgroup_64x64", "warps_128x64"};
}

}  // namespace graven::dnn::cuda
