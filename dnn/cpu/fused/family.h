#pragma once

#include "dnn/fusion.h"

// Fusion rules, a file each. select.cpp lists them, and says when they pay.
namespace graven::dnn::cpu {

FusionRules fusion_rules();

// A depthwise convolution with the convolution before it, and the pointwise one or the mean after it. It runs
// line by line, so that the wide tensors between them never leave the cache.
FusionRules separable_rules();
bool separable_pays(const Fusion& fusion);

// The first convolution of a network, reading the caller's NCHW image in place of its transposition.
FusionRules stem_rules();

// A planar convolution that reads or writes NCHW, in place of the transpositions around it.
FusionRules planar_rules();
bool planar_pays(const Fusion& fusion);

// A quantised GEMM with a float result, and the bias, the residual and the activation after it. Dynamic
// quantisation and block-quantised weights leave those apart.
FusionRules float_epilogue_rules();

// The end of squeeze-and-excite: a factor for each channel of each sample, then a pointwise convolution. The
// factors go into the filter, which is far smaller than the image.
FusionRules gated_rules();
bool gated_pays(const Fusion& fusion);

// A pointwise convolution with the Concat of channels before it, the elementwise node before it, or both.
// They make the rows of one task at a time, which never leave the cache.
FusionRules pointwise_rules();
bool pointwise_pays(const Fusion& fusion);
// Whether the convolution had better join the depthwise one after it, whose tensors are wider.
bool opens_separable(const Dag& dag, size_t convolution);

// A pooling between transposes to and from NHWC, on the planes as they are.
FusionRules planar_pooling_rules();
bool planar_pooling_pays(const Fusion& fusion);

// A GatherElements or ScatterElements whose indices are a Broadcast. It reads each once, and moves whole
// runs.
FusionRules shared_index_rules();
bool shared_indices_pay(const Fusion& fusion);

// A Gather from a table of 256 bytes, in place of the Cast that makes indices of other bytes.
FusionRules byte_table_rules();

// A SlidingWindowTranspose that reads each tap as a plane, in place of the transposition before it.
FusionRules col2im_rules();

// An Attention of few queries on keys and values of 16 bits, such as a cache, in place of their casts. It
// widens a few rows at a time.
FusionRules narrow_key_rules();
bool narrow_keys_pay(const Fusion& fusion);

}  // namespace graven::dnn::cpu
