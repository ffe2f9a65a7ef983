#pragma once

#include <optional>

#include "dnn/algorithm.h"
#include "dnn/cuda/attention/decode.h"

namespace graven::dnn::cuda {

// Without addresses. Empty if the kernel does not take the problem.
std::optional<DecodeAttention> plan_decode_attention(const Problem& problem);
int64_t workspace_bytes(const DecodeAttention& plan);
// The Call has the inputs and the output of the Attention node.
DecodeAttention with_addresses(DecodeAttention plan, const Call& call);

}  // namespace graven::dnn::cuda
