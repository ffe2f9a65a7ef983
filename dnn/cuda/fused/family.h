#pragma once

#include "dnn/kernel_table.h"

// Fusion rules, a file each. select.cpp lists them, and says when they pay.
namespace graven::dnn::cuda {

FusionRules fusion_rules();

// A Cast to a 16-bit float, a Transpose to NHWC and a convolution of few channels.
FusionRules stem_rules();

// A mean over the image and two 1x1 convolutions, perhaps after a depthwise convolution, which then sums its
// results as it writes them.
FusionRules squeeze_excite_rules();
bool squeeze_excite_pays(const Fusion& fusion);

// A multiplication by a factor for each sample and channel, and a 1x1 convolution.
FusionRules gated_rules();
bool gated_pays(const Fusion& fusion);

// A GEMM, and the gating of one half of its columns by the other: a gated linear unit, such as SwiGLU.
FusionRules glu_rules();
bool glu_pays(const Fusion& fusion);

// Products of few rows with the nodes around them: the norm before, and a bias, a residual or a gate after.
FusionRules gemv_rules();
bool gemv_pays(const Fusion& fusion);

// Appending to the caches of keys and of values, and attention over them.
FusionRules cached_attention_rules();

}  // namespace graven::dnn::cuda
