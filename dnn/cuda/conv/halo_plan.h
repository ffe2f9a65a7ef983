#pragma once

#include <optional>

#include "dnn/cuda/conv/halo.h"

namespace graven::dnn::cuda {

// With the tiling that should take the least time, and without addresses. Empty if none fits into shared
// memory.
std::optional<HaloConvolution> plan_halo(DType dtype, WindowGeometry geometry, const Hardware& hardware);

// `packed` starts as zeros.
void pack_halo_filters(const HaloConvolution& convolution, const void* filters, void* packed);

}  // namespace graven::dnn::cuda
