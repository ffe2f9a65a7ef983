// cuDNN compiles a kernel for each shape, so no rule chooses this. Tuning does, where it is the faster.
#include "dnn/attention_geometry.h"
#include "dnn/cuda/common/floats.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/libraries/cudnn_plans.h"
#include "dnn/cuda/libraries/family.h"
#include "dnn/cuda/status.h"

namespace graven::dnn::cuda {
namespace {

enum TensorId : uint8_t { kQ = 1, kK, kV, kY, kScale };

Descriptor operation_of(const AttentionGeometry& g, DType dtype) {
  const auto tensor = [&](TensorId id, const auto& operand, int64_t heads, int64_t rows, int64_t size) {
    return describe_tensor(id, cudnn_type_of(dtype), {g.batch, heads, rows, size},
                           {operand.sample, operand.head, operand.row, 1})
        .finalize();
  };
  const Descriptor scale = describe_tensor(kScale, CUDNN_DATA_FLOAT, {1, 1, 1, 1}, {1, 1, 1, 1})
                               .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, true)
                               .finalize();
  return Descriptor(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, tensor(kQ, g.q, g.heads, g.queries, g.size))
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, tensor(kK, g.k, g.key_heads, g.keys, g.size))
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, tensor(kV, g.v, g.key_heads, g.keys, g.value_size))
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, tensor(kY, g.out, g.heads, g.queries, g.value_size))
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, scale)
      .finalize();
}

// Its masks differ from ours in what they hide, and with few keys it cannot gain what it costs to compile.
bool is_long_and_plain(const AttentionGeometry& g) {
  constexpr int64_t kLeastLength = 512, kLargestHead = 128;
  return !g.has_bias && !g.causal && g.scale > 0 && std::min(g.queries, g.keys) >= kLeastLength &&
         g.size == g.value_size && g.size % kHalvesPerVector == 0 && g.size <= kLargestHead;
}

KernelPtr create(const Problem& problem) {
  const AttentionGeometry g = attention_geometry(problem);
  const DType dtype = problem.outputs[0].dtype;
  if (!is_narrow_float(dtype) || !is_long_and_plain(g)) return nullptr;
  const CudaDevice& device = device_of(problem);
  const DeviceScope scope(device.ordinal());
  const CudnnPlanPtr plan = device.cudnn_plans().find(
      problem.key(), [&] { return std::vector{operation_of(g, dtype)}; },
      {.allows_tensor_cores = true, .reproducible = true, .allows_compiling = true}, 0);
  if (!plan) return nullptr;
  const auto run = [=, scale = static_cast<float>(g.scale),
                    ids = std::vector<int64_t>{kQ, kK, kV, kY, kScale}](const Call& call) {
    const auto start = [&](const auto& operand) { return call.in<Half>(operand.input) + operand.start; };
    const void* const addresses[] = {start(g.q), start(g.k), start(g.v), call.outputs[0], &scale};
    plan->run(call, ids, addresses);
  };
  return make_kernel(run, plan->workspace_bytes());
}

}  // namespace

Algorithms cudnn_attention_algorithms() {
  return {{"Attention", "cudnn", create}};
}

}  // namespace graven::dnn::cuda
