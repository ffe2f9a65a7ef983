#include "dnn/cuda/attention/attention.h"

#include <algorithm>

#include "dnn/attention_geometry.h"
#include "dnn/cuda/attention/family.h"
#include "dnn/cuda/attention/staged.h"
#include "dnn/cuda/common/floats.h"
#include "dnn/cuda/common/tensor_map.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/gemm/staged_gemm.h"
#include "dnn/cuda/stream.h"

namespace graven::dnn::cuda {
namespace {

void run_with_maps(const Queue& queue, const Attention& a) {
  constexpr int kQueries = AttentionMaps::kQueries, kKeys = AttentionMaps::kKeys;
  const AttentionGeometry& g = a.geometry;
  run_warpgroup_attention(queue, a,
                          {map_heads(a.q, g.q, {g.batch, g.heads, g.queries, g.size}, kQueries),
                           map_heads(a.k, g.k, {g.batch, g.key_heads, g.keys, g.size}, kKeys),
                           map_heads(a.v, g.v, {g.batch, g.key_heads, g.keys, g.value_size}, kKeys),
                           map_heads(a.y, g.out, {g.batch, g.heads, g.queries, g.value_size}, kQueries)});
}

// Without addresses.
Attention describe(const Problem& problem) {
  return {.dtype = problem.outputs[0].dtype,
          .geometry = attention_geometry(problem),
          .has_float32_bias = problem.inputs.back().dtype == DType::Float32};
}

Attention with_addresses(Attention a, const Call& call) {
  const AttentionGeometry& g = a.geometry;
  std::tie(a.q, a.k, a.v) = std::tie(call.inputs[g.q.input], call.inputs[g.k.input], call.inputs[g.v.input]);
  a.bias = g.has_bias ? call.inputs[g.bias.input] : nullptr;
  a.y = call.outputs[0];
  return a;
}

// Offsets within a tile, and block indices, are ints.
bool fits_in_tiles(const AttentionGeometry& g) {
  constexpr int64_t kLimit = 1 << 24;
  const int64_t heads = g.batch * g.heads;
  return g.size > 0 && g.keys > 0 &&
         std::max({g.q.row, g.k.row, g.v.row, g.keys, g.queries, heads * g.queries / TiledAttention::kQueries,
                   heads}) < kLimit;
}

KernelPtr warpgroups(const Problem& problem) {
  constexpr int64_t kLargestHead = 128;
  const Attention attention = describe(problem);
  const AttentionGeometry& g = attention.geometry;
  if (!device_of(problem).hardware().has_warpgroups || !is_narrow_float(attention.dtype) ||
      !fits_in_tiles(g) || std::max(g.size, g.value_size) > kLargestHead || g.size % kHalvesPerVector != 0 ||
      g.value_size % kHalvesPerVector != 0)
    return nullptr;
  return make_kernel(
      [attention](const Call& call) { run_with_maps(queue_of(call), with_addresses(attention, call)); });
}

std::optional<TiledAttention> plan_tiles(const Attention& a, const Hardware& hardware) {
  constexpr int64_t kLeastTilesToSplit = 3, kMostParts = 32;
  const AttentionGeometry& g = a.geometry;
  const int* const size = std::ranges::lower_bound(TiledAttention::kSizes, std::max(g.size, g.value_size));
  if (a.dtype == DType::Float64 || !fits_in_tiles(g) || size == std::end(TiledAttention::kSizes))
    return std::nullopt;
  const auto element_bytes = static_cast<int>(size_of(a.dtype));
  const int keys_per_tile = TiledAttention::keys_per_tile(*size, element_bytes);
  // The queries, and two tiles each of keys and of values.
  const int shared_bytes =
      (TiledAttention::kQueries + 4 * keys_per_tile) * (*size * element_bytes + kVectorBytes);
  if (shared_bytes > hardware.shared_bytes) return std::nullopt;

  const int64_t blocks = g.batch * g.heads * ceil_div(g.queries, TiledAttention::kQueries);
  const int64_t keys = g.visible_keys(g.queries - 1);
  const int64_t tiles = ceil_div(keys, keys_per_tile);
  const int64_t wanted_parts =
      tiles < kLeastTilesToSplit ? 1 : std::clamp<int64_t>(hardware.multiprocessors / blocks, 1, kMostParts);
  const int64_t keys_per_part = ceil_div(tiles, wanted_parts) * keys_per_tile;
  return TiledAttention{.attention = a,
                        .size_index = static_cast<int>(size - TiledAttention::kSizes),
                        .shared_bytes = shared_bytes,
                        .blocks = blocks,
                        .parts = static_cast<int>(ceil_div(keys, keys_per_part)),
                        .keys_per_part = static_cast<int>(keys_per_part)};
}

KernelPtr tiles(const Problem& problem) {
  const std::optional<TiledAttention> plan = plan_tiles(describe(problem), device_of(problem).hardware());
  if (!plan) return nullptr;
  const auto bind_and_run = [plan = *plan](const Call& call) {
    TiledAttention tiled = plan;
    tiled.attention = with_addresses(plan.attention, call);
    tiled.workspace = static_cast<float*>(call.workspace);
    run(queue_of(call), tiled);
  };
  const AttentionGeometry& g = plan->attention.geometry;
  const int64_t partial_floats = g.batch * g.heads * g.queries * plan->parts * (g.value_size + 2);
  return make_kernel(bind_and_run, plan->parts > 1 ? partial_floats * int64_t{sizeof(float)} : 0);
}

int64_t heads_at_once(const AttentionGeometry& g) {
  constexpr int64_t kMostFloats = 1 << 25;
  const int64_t floats = g.queries * g.keys + (g.queries + g.keys) * std::max(g.size, g.value_size);
  const int64_t heads = g.batch * g.heads;
  return ceil_div(heads, ceil_div(heads, std::max<int64_t>(kMostFloats / floats, 1)));
}

// For heads too wide for a tile: as many at a time as have room, with their scores in memory.
class StagedAttention final : public Kernel {
 public:
  explicit StagedAttention(const Problem& problem)
      : attention_(describe(problem)),
        scores_(*problem.device, {heads_, g_.queries, g_.keys, g_.size, false, true}, {.y = false}),
        results_(*problem.device, {heads_, g_.queries, g_.value_size, g_.keys}, {.a = false}) {}

  bool is_possible() const { return scores_.is_possible() && results_.is_possible(); }
  int64_t workspace_bytes() const override {
    return weights_bytes() + std::max(scores_.workspace_bytes(), results_.workspace_bytes());
  }

  void run(const Call& call) override {
    const Queue& queue = queue_of(call);
    const Attention a = with_addresses(attention_, call);
    auto* weights = static_cast<float*>(call.workspace);
    const Call rest{call.inputs, call.outputs, static_cast<std::byte*>(call.workspace) + weights_bytes(),
                    call.stream};
    const StagedGemm::Operands first = scores_.in_workspace(rest), second = results_.in_workspace(rest);
    for (int64_t index = 0; index < g_.batch * g_.heads; index += heads_) {
      // The last round repeats some heads, rather than have fewer.
      const Heads heads{static_cast<int>(std::min(index, g_.batch * g_.heads - heads_)),
                        static_cast<int>(heads_)};
      widen_queries(queue, a, heads, first.a);
      widen_keys(queue, a, heads, first.b);
      scores_.run(rest, {first.a, first.b, weights});
      weigh_scores(queue, a, heads, weights);
      widen_values(queue, a, heads, second.b);
      results_.run(rest, {weights, second.b, second.y});
      store_heads(queue, a, heads, second.y);
    }
    repair_attention(queue, a);
  }

 private:
  int64_t weights_bytes() const {
    return round_up(heads_ * g_.queries * g_.keys * int64_t{sizeof(float)}, kLibraryAlignment);
  }

  Attention attention_;
  const AttentionGeometry& g_ = attention_.geometry;
  int64_t heads_ = heads_at_once(g_);
  StagedGemm scores_, results_;
};

KernelPtr staged(const Problem& problem) {
  const Attention a = describe(problem);
  if (a.dtype == DType::Float64 || !fits_in_tiles(a.geometry) || plan_tiles(a, device_of(problem).hardware()))
    return nullptr;
  auto kernel = std::make_unique<StagedAttention>(problem);
  return kernel->is_possible() ? std::move(kernel) : nullptr;
}

KernelPtr rows(const Problem& problem) {
  return make_kernel([attention = describe(problem)](const Call& call) {
    run_row_attention(queue_of(call), with_addresses(attention, call));
  });
}

}  // namespace

Algorithms attention_algorithms() {
  return {{"Attention", "flash_sm90", warpgroups},
          {"Attention", "flash_sm80", tiles},
          {"Attention", "flash_rows", rows},
          {"Attention", "cublas_staged", staged}};
}

}  // namespace graven::dnn::cuda
