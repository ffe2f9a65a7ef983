#include "dnn/cuda/table.h"
#include "dnn/cuda/attention/family.h"
#include "dnn/cuda/conv/family.h"
#include "dnn/cuda/fused/family.h"
#include "dnn/cuda/gemm/family.h"
#include "dnn/cuda/grouped/family.h"
#include "dnn/cuda/libraries/cublas.h"
#include "dnn/cuda/libraries/cudnn_plans.h"
#include "dnn/cuda/libraries/family.h"
#include "dnn/cuda/loops/family.h"
#include "dnn/cuda/loops/loop_cache.h"
#include "dnn/cuda/narrow/family.h"
#include "dnn/cuda/ops/family.h"
#include "dnn/cuda/quantized/family.h"

namespace graven::dnn::cuda {

namespace {

Algorithms all_algorithms() {
  const Algorithms for_every_dtype = concatenate({
      loop_algorithms(),

      depthwise_algorithms(), implicit_gemm_algorithms(),    cublas_algorithms(),
      cudnn_algorithms(),     winograd_algorithms(),         im2col_algorithms(),
      dot_algorithms(),       broadcast_gemm_algorithms(),   mma_gemm_algorithms(),
      halo_algorithms(),      direct_algorithms(),

      gemv_algorithms(),      widening_gemm_algorithms(),    grouped_gemm_algorithms(),

      attention_algorithms(), decode_attention_algorithms(), cudnn_attention_algorithms(),

      layout_algorithms(),    parallel_algorithms(),         reduction_algorithms(),
  });
  return concatenate({
      taking_rare_dtypes(for_every_dtype),
      quantized_gemm_algorithms(),
      quantized_weightless_algorithms(),
      fourier_algorithms(),
      normalization_algorithms(),
      random_algorithms(),
      recurrence_algorithms(),
      portable_algorithms(),
  });
}

}  // namespace

const KernelTable& kernel_table() {
  static const KernelTable table{
      .algorithms = all_algorithms(),
      .selectors = {select_narrow, select_grouped, select_matmul, select_convolution, select_quantized,
                    select_attention, select_loop, select_parallel},
      .fusion_rules = fusion_rules()};
  return table;
}

Libraries open_libraries() {
  constexpr size_t kOldestCudnn = 91400;
  const size_t cudnn = cudnnGetVersion();
  require(cudnn >= kOldestCudnn, "cuDNN has version {}, but the plug-in needs {} or later", cudnn,
          kOldestCudnn);
  return {fmt::format("cuDNN {}, cuBLAS {}", cudnn, cublasLtGetVersion()), std::make_shared<Cublas>(),
          std::make_shared<CudnnPlans>(), std::make_shared<LoopCache>()};
}

}  // namespace graven::dnn::cuda
