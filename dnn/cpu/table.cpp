#include "dnn/cpu/table.h"
#include "dnn/cpu/attention/family.h"
#include "dnn/cpu/conv/family.h"
#include "dnn/cpu/fused/family.h"
#include "dnn/cpu/gemm/family.h"
#include "dnn/cpu/gemm/sparse.h"
#include "dnn/cpu/loops/family.h"
#include "dnn/cpu/narrow/family.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/processor.h"
#include "dnn/cpu/quantized/family.h"
#include "dnn/cpu/quantized/gemm_simd.h"

namespace graven::dnn::cpu {

KernelTable kernel_table() {
  return {.algorithms = concatenate({
              matmul_algorithms(),
              taking_rare_dtypes(unpacked_matmul_algorithms()),

              convolution_algorithms(),
              depthwise_algorithms(),
              winograd_algorithms(),
              lean_winograd_algorithms(),
              folded_winograd_algorithms(),
              transposed_convolution_algorithms(),
              planar_algorithms(),
              filter_gradient_algorithms(),

              quantized_depthwise_algorithms(),
              quantized_gemm_algorithms(),
              quantized_unpacked_algorithms(),
              quantized_winograd_algorithms(),
              quantized_weightless_algorithms(),

              block_gather_algorithms(),
              narrow_matmul_algorithms(),

              packed_attention_algorithms(),
              unpacked_attention_algorithms(),
              linear_attention_algorithms(),

              batch_norm_algorithms(),
              taking_rare_dtypes(cache_append_algorithms()),
              fourier_algorithms(),
              grid_sample_algorithms(),
              grouped_matmul_algorithms(),
              taking_rare_dtypes(indexing_algorithms()),
              taking_rare_dtypes(concat_algorithms()),
              lrn_algorithms(),
              non_max_suppression_algorithms(),
              taking_rare_dtypes(non_zero_algorithms()),
              normalization_algorithms(),
              taking_rare_dtypes(pad_algorithms()),
              pooling_gradient_algorithms(),
              random_algorithms(),
              recurrence_algorithms(),
              recurrence_step_algorithms(),
              resize_algorithms(),
              roi_align_algorithms(),
              separable_pooling_algorithms(),
              taking_rare_dtypes(sort_rows_algorithms()),
              taking_rare_dtypes(top_k_algorithms()),
              window_algorithms(),

              loop_algorithms(),
              scan_algorithms(),
              portable_algorithms(),
          }),
          .selectors = {select_matmul, select_convolution, select_quantized, select_narrow_matmul,
                        select_attention},
          .fusion_rules = fusion_rules()};
}

CpuProfile find_profile(int threads) {
  return {.name = processor_name(),
          .instruction_set = simd::gemm_kernels().target,
          .threads = threads,
          .float_lanes = simd::gemm_kernels().lanes,
          .l2_bytes = cache_sizes().level2,
          .has_vnni = simd::integer_gemm_kernels(simd::IntegerMethod::Vnni) != nullptr,
          .sparse_gemm_time = time_sparse_against_tiles()};
}

}  // namespace graven::dnn::cpu
