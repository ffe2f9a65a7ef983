#pragma once

#include "graph/graph.h"

// Each pass returns a new graph that computes the same outputs. A file each. They leave bodies alone, which
// the pipeline gives to them one by one.
namespace graven::passes {

// Drops what no output depends on.
GraphPtr dead_code(const Graph& graph);
// Replaces special cases, such as Convolution3D, Local and DeformableConv, with the general operators that
// have the fast kernels.
GraphPtr lower_variants(const Graph& graph);
// Makes a convolution that flips its filter a cross-correlation with a flipped one.
GraphPtr unflip_filters(const Graph& graph);
// Turns an RNN or LSTM, and its backward operator, into a MatMul and a Recurrence per layer and direction.
GraphPtr lower_rnn(const Graph& graph);
// Lets a MatMul or Gather read a block-quantised matrix, in place of its dequantised copy.
GraphPtr keep_weights_packed(const Graph& graph);
// Merges equal weights and commuted operands, and with them everything that then computes the same.
GraphPtr common_subexpressions(const Graph& graph);
// Computes what depends on constants alone, unless the result would be larger than they are.
// Quantised weights stay integers.
GraphPtr fold_constants(const Graph& graph);
// Likewise, but they become floats too.
GraphPtr fold_all_constants(const Graph& graph);
// Removes arithmetic that does nothing, and replaces costly operations with cheap ones.
GraphPtr simplify_arithmetic(const Graph& graph);
// Drops copies that nothing needs, such as a broadcast that its reader would do by itself.
GraphPtr avoid_copies(const Graph& graph);
// Finds SiLU, GELU, hard-swish and hard-sigmoid where they are spelled out.
GraphPtr recognize_activations(const Graph& graph);
// Finds LayerNorm and RMSNorm where they are spelled out, and moves a scale and a shift into them.
GraphPtr recognize_layer_norm(const Graph& graph);
// Finds softmax(q k^T) v, with the scales and masks inside it.
GraphPtr recognize_attention(const Graph& graph);
// Lets Attention read q, k and v where they lie, and computes them with one MatMul where it can.
GraphPtr arrange_attention(const Graph& graph);
// Moves padding with zeros into the convolution or average pooling after it.
GraphPtr fold_pad(const Graph& graph);
// Moves a transpose into the MatMul after it, or past that or slices, towards another transpose.
GraphPtr fold_transposes(const Graph& graph);
// Turns an inference BatchNorm with constant statistics into a scale and a shift.
GraphPtr fold_batch_norm(const Graph& graph);
// Moves a constant per-channel scale or shift into the weights and bias before it, and a gain into the
// weights after it.
GraphPtr fold_scale(const Graph& graph);
// Moves a bias, a residual and an activation into the convolution or MatMul before them.
GraphPtr fuse_epilogue(const Graph& graph);
// Runs convolution and pooling in NHWC, and carries that layout through the operators between them.
GraphPtr nhwc(const Graph& graph);
// Makes a transposed convolution ordinary ones with a channel for each pixel of a stride, and a
// depth-to-space.
GraphPtr subpixel_convolution(const Graph& graph);
// Merges chains of transposes and of reshapes, and makes a view of a transpose that moves nothing.
GraphPtr simplify_layout(const Graph& graph);
// Makes one MatMul of those that project the same rows by weights, if fused loops read their results.
GraphPtr merge_projections(const Graph& graph);
// Computes on integers between Dequantize and Quantize, and folds the weights of what stays in floats.
GraphPtr lower_quantized(const Graph& graph);
// Likewise, for a graph that calibration has just quantised: its biases are rounded as its weights were.
GraphPtr lower_calibrated(const Graph& graph);
// Looks up the result of elementwise nodes that lead from one quantised tensor to another, in a table.
GraphPtr tabulate_bytes(const Graph& graph);
// Where only a few rows of a result are read, such as a class token, computes those alone.
GraphPtr slice_early(const Graph& graph);
// Moves a pooling that shrinks its image in front of a Concat of channels or, if it averages, of a pointwise
// convolution.
GraphPtr pool_early(const Graph& graph);
// Makes one pass over memory of elementwise nodes that feed only each other.
GraphPtr fuse_elemwise(const Graph& graph);
// Pads the channels that a convolution or MatMul of 16-bit floats gives to a multiple of 8, if fused loops
// read them.
GraphPtr pad_channels(const Graph& graph);
// Not in the pipeline, since it rounds: turns a FakeQuant, TQT or LSQ with constant 8-bit levels into a
// Quantize and a Dequantize.
GraphPtr lower_fake_quantization(const Graph& graph);

}  // namespace graven::passes
