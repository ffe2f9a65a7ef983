#pragma once

#include "graph/graph.h"

// What the attention operators of ONNX and of ONNX Runtime share.
namespace graven::importer {

// Between (batch, sequence, heads * size) and (batch, sequence, heads, size).
Var split_heads(Var x, int64_t heads);
Var merge_heads(Var x);
Var swap_heads_and_sequence(Var x);

// The stages of the scores, as qk_matmul_output_mode numbers them.
enum ScoreStage { Scaled, Capped, Biased, Weights };

// From q and k with their heads first, in float32. `bias` may be empty, and a `cap` of 0 is none.
Vars score_stages(Var q, Var k, Var bias, double scale, double cap);
// softmax(scores) v.
Var attend_by_scores(Var scores, Var v);

// Turns pairs of elements along the last of x's four axes, one pair for each element along that of the
// angles. Any further elements stay.
Var rotate_pairs(Var x, Var cosines, Var sines, bool interleaved);

}  // namespace graven::importer
