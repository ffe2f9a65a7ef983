#pragma once

#include <cstdint>

#include "dnn/cpu/simd/activation.h"

namespace graven::dnn::cpu::simd {

// The transforms of F(m x m, taps x taps), which works on patches of (m + taps - 1)^2 points. They run along
// channels, and transformed values lie `point_stride` apart.
struct WinogradKernels {
  // `taps` has a row of `count` floats for each.
  void (*transform_filter)(const float* taps, int64_t count, float* points, int64_t point_stride);
  // `cells` holds the address of each cell of the patch.
  void (*transform_input)(const float* const* cells, int64_t channels, float* points, int64_t point_stride);
  // `cells` holds the offset of each of the m x m cells in `out` and `addend`, or -1 beyond the image.
  void (*transform_output)(const float* points, int64_t point_stride, int64_t channels, const int64_t* cells,
                           const float* bias, const float* addend, const Activation& activation, float* out);
};

// m is 2, 3 or 4 with 3 taps, and 3 with 4 taps.
const WinogradKernels& winograd_kernels(int m, int taps);

}  // namespace graven::dnn::cpu::simd
