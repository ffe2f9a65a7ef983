#include "dnn/cuda/attention/decode_plan.h"

#include <algorithm>
#include <bit>

#include "dnn/attention_geometry.h"
#include "dnn/cuda/attention/family.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/stream.h"

namespace graven::dnn::cuda {
namespace {

KernelPtr create(const Problem& problem) {
  const std::optional<DecodeAttention> plan = plan_decode_attention(problem);
  if (!plan) return nullptr;
  return make_kernel([plan = *plan](const Call& call) { run(queue_of(call), with_addresses(plan, call)); },
                     workspace_bytes(*plan));
}

}  // namespace

std::optional<DecodeAttention> plan_decode_attention(const Problem& problem) {
  constexpr int64_t kMostQueries = 8, kMostLanes = 32, kMostCount = 1 << 24;
  // With fewer keys, a second kernel takes longer than they do.
  constexpr int64_t kLeastKeysToSplit = 768, kLeastKeysPerPart = 256;
  const AttentionGeometry g = attention_geometry(problem);
  const DType dtype = problem.outputs[0].dtype;
  const int64_t vector = kVectorBytes / size_of(dtype), lanes = std::max(g.size, g.value_size) / vector;
  const int64_t rows = g.batch * g.queries * g.heads;
  if (dtype == DType::Float64 || g.queries > kMostQueries || g.keys == 0 || g.size % vector != 0 ||
      g.value_size % vector != 0 || lanes > kMostLanes ||
      std::max({g.keys, rows, g.k.row, g.v.row}) > kMostCount)
    return std::nullopt;

  // Heads share a block, and so their loads, only once they fill the chip without that.
  const int64_t multiprocessors = device_of(problem).hardware().multiprocessors;
  const int64_t group = g.heads / g.key_heads;
  const int64_t most_parts = g.keys < kLeastKeysToSplit ? 1 : g.keys / kLeastKeysPerPart;
  const int64_t shared = rows * most_parts > 2 * multiprocessors ? DecodeAttention::kMostHeads : 1;
  const int64_t blocks_per_key_head = ceil_div(group, shared);
  const int64_t blocks = rows / group * blocks_per_key_head;
  const int64_t keys_per_part =
      ceil_div(g.keys, std::clamp<int64_t>(multiprocessors / blocks, 1, most_parts));
  return DecodeAttention{.attention = {.dtype = dtype,
                                       .geometry = g,
                                       .has_float32_bias = problem.inputs.back().dtype == DType::Float32},
                         .lanes_per_key = static_cast<int>(std::bit_ceil<uint64_t>(lanes)),
                         .heads_per_block = static_cast<int>(ceil_div(group, blocks_per_key_head)),
                         .blocks_per_key_head = static_cast<int>(blocks_per_key_head),
                         .parts = static_cast<int>(ceil_div(g.keys, keys_per_part)),
                         .keys_per_part = static_cast<int>(keys_per_part)};
}

int64_t workspace_bytes(const DecodeAttention& plan) {
  const AttentionGeometry& g = plan.attention.geometry;
  const int64_t floats = g.batch * g.heads * g.queries * plan.parts * (g.value_size + 2);
  return plan.parts > 1 ? floats * int64_t{sizeof(float)} : 0;
}

DecodeAttention with_addresses(DecodeAttention plan, const Call& call) {
  Attention& a = plan.attention;
  const AttentionGeometry& g = a.geometry;
  std::tie(a.q, a.k, a.v) = std::tie(call.inputs[g.q.input], call.inputs[g.k.input], call.inputs[g.v.input]);
  a.bias = g.has_bias ? call.inputs[g.bias.input] : nullptr;
  a.y = call.outputs[0];
  plan.workspace = static_cast<float*>(call.workspace);
  return plan;
}

Algorithms decode_attention_algorithms() {
  return {{"Attention", "decode", create}};
}

}  // namespace graven::dnn::cuda
