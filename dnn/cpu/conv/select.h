#pragma once

#include <optional>
#include "dnn/algorithm.h"
#include "dnn/cpu/gemm/micro_kernel.h"

// The choices for a forward convolution, which fused steps make too.
namespace graven::dnn::cpu {

bool prefers_depthwise(const Problem& problem);
bool prefers_dots(const Problem& problem);
// In either direction.
bool prefers_planar(const Problem& problem);
// For the implicit GEMM.
MicroKernelKind micro_kernel_for(const Problem& problem, bool by_lines = false);
// Among the variants of Winograd's method with a transformed filter. Empty if none takes the window.
std::optional<int> cheapest_winograd_points(const Problem& problem);

}  // namespace graven::dnn::cpu
