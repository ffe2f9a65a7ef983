#pragma once

#include "dnn/cuda/conv/halo_plan.h"
#include "dnn/kernel_table.h"

// The convolutions that are not one implicit GEMM, and the gradients.
namespace graven::dnn::cuda {

Algorithms depthwise_algorithms();
Algorithms direct_algorithms();
Algorithms halo_algorithms();
Algorithms im2col_algorithms();
Algorithms winograd_algorithms();

Preference select_convolution(const Problem& problem);

// Whether depthwise_strips takes the problem, and whether it is the rule's choice.
bool has_depthwise_strips(const Problem& problem);
bool prefers_depthwise_strips(const Problem& problem);
// Such a kernel that also leaves its shares of each channel's sum in the workspace.
KernelPtr depthwise_with_shares(const Problem& problem);

// Of an image as a network takes it.
inline constexpr int64_t kMostStemChannels = 4;

// Of a forward convolution. Empty if `halo` does not take it.
std::optional<HaloConvolution> plan_halo(const Problem& problem);
bool prefers_halo(const Problem& problem);
// Its input 0 is the image as a caller gives it, and the convolution's own inputs follow later.
KernelPtr halo_from_planar_float32(const Problem& convolution, size_t first_own_input);

}  // namespace graven::dnn::cuda
