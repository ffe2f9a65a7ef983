#include "dnn/cuda/kernels/attention.h"

#include "dnn/attention_geometry.h"
#include "dnn/cuda/algorithms.h"
#include "dnn/cuda/stream.h"

namespace graven::dnn::cuda {
namespace {

template <bool kTiled>
KernelPtr attention(const Problem& problem) {
  const DType dtype = problem.outputs[0].dtype;
  const AttentionGeometry g = attention_geometry(problem);
  if (kTiled && !has_tiled_attention(dtype, g)) return nullptr;
  return make_kernel([=](const Call& call) {
    const Attention bound{dtype,
                          g,
                          call.inputs[g.q.input],
                          call.inputs[g.k.input],
                          call.inputs[g.v.input],
                          g.has_bias ? call.inputs[g.bias.input] : nullptr,
                          call.outputs[0]};
    (kTiled ? run_tiled_attention : run_row_attention)(queue_of(call), bound);
  });
}

}  // namespace

Algorithms attention_algorithms() {
  return {{"Attention", "attention_tiles", attention<true>},
          {"Attention", "attention_rows", attention<false>}};
}

}  // namespace graven::dnn::cuda
