#pragma once

#include "dnn/kernel_table.h"

// The convolutions that are not one implicit GEMM, and the gradients.
namespace graven::dnn::cuda {

Algorithms depthwise_algorithms();
Algorithms direct_algorithms();
Algorithms im2col_algorithms();
Algorithms winograd_algorithms();

Preference select_convolution(const Problem& problem);

// Whether depthwise_strips takes the problem, and whether it is the rule's choice.
bool has_depthwise_strips(const Problem& problem);
bool prefers_depthwise_strips(const Problem& problem);
// Such a kernel that also leaves its shares of each channel's sum in the workspace.
KernelPtr depthwise_with_shares(const Problem& problem);

}  // namespace graven::dnn::cuda
