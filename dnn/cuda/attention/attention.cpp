#include "dnn/cuda/attention/attention.h"

#include "dnn/attention_geometry.h"
#include "dnn/cuda/attention/family.h"
#include "dnn/cuda/common/tensor_map.h"
#include "dnn/cuda/device.h"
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

class AttentionKernel final : public Kernel {
 public:
  using Launch = void (*)(const Queue&, const Attention&);

  AttentionKernel(const Problem& problem, Launch launch)
      : dtype_(problem.outputs[0].dtype),
        g_(attention_geometry(problem)),
        has_wide_bias_(problem.inputs.back().dtype != dtype_),
        launch_(launch) {}

  void run(const Call& call) override {
    const Attention attention{dtype_,
                              g_,
                              call.inputs[g_.q.input],
                              call.inputs[g_.k.input],
                              call.inputs[g_.v.input],
                              g_.has_bias ? call.inputs[g_.bias.input] : nullptr,
                              call.outputs[0],
                              has_wide_bias_};
    launch_(queue_of(call), attention);
    if (launch_ != run_row_attention && g_.hides_values()) repair_attention(queue_of(call), attention);
  }

 private:
  DType dtype_;
  AttentionGeometry g_;
  bool has_wide_bias_;
  Launch launch_;
};

KernelPtr warpgroups(const Problem& problem) {
  const AttentionGeometry g = attention_geometry(problem);
  const TensorDesc& y = problem.outputs[0];
  if (!device_of(problem).hardware().has_warpgroups || !has_tiled_attention(y.dtype, g) || y.count() == 0)
    return nullptr;
  return std::make_unique<AttentionKernel>(problem, run_with_maps);
}

KernelPtr tiles(const Problem& problem) {
  if (!has_tiled_attention(problem.outputs[0].dtype, attention_geometry(problem))) return nullptr;
  return std::make_unique<AttentionKernel>(problem, run_tiled_attention);
}

KernelPtr rows(const Problem& problem) {
  return std::make_unique<AttentionKernel>(problem, run_row_attention);
}

}  // namespace

Algorithms attention_algorithms() {
  return {{"Attention", "flash_sm90", warpgroups},
          {"Attention", "flash_sm80", tiles},
          {"Attention", "flash_rows", rows}};
}

}  // namespace graven::dnn::cuda
