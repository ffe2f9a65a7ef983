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
#include "dnn/family.h"

namespace graven::dnn::cpu {
namespace {

template <Algorithms (*kRows)()>
Algorithms with_rare_dtypes() {
  return taking_rare_dtypes(kRows());
}

constexpr Family<Algorithms> kFamilies[] = {
    {"matmul", matmul_algorithms},
    {"unpacked_matmul", with_rare_dtypes<unpacked_matmul_algorithms>},

    {"convolution", convolution_algorithms},
    {"depthwise", depthwise_algorithms},
    {"winograd", winograd_algorithms},
    {"lean_winograd", lean_winograd_algorithms},
    {"folded_winograd", folded_winograd_algorithms},
    {"transposed_convolution", transposed_convolution_algorithms},
    {"planar", planar_algorithms},
    {"dot_convolution", dot_convolution_algorithms},
    {"filter_gradient", filter_gradient_algorithms},

    {"quantized_depthwise", quantized_depthwise_algorithms},
    {"quantized_gemm", quantized_gemm_algorithms},
    {"quantized_unpacked", quantized_unpacked_algorithms},
    {"quantized_winograd", quantized_winograd_algorithms},
    {"quantized_weightless", quantized_weightless_algorithms},

    {"block_gather", block_gather_algorithms},
    {"narrow_grouped_matmul", narrow_grouped_matmul_algorithms},
    {"narrow_matmul", narrow_matmul_algorithms},

    {"packed_attention", packed_attention_algorithms},
    {"unpacked_attention", unpacked_attention_algorithms},
    {"linear_attention", linear_attention_algorithms},

    {"batch_norm", batch_norm_algorithms},
    {"cache_append", with_rare_dtypes<cache_append_algorithms>},
    {"fourier", fourier_algorithms},
    {"grid_sample", grid_sample_algorithms},
    {"grouped_matmul", grouped_matmul_algorithms},
    {"indexing", with_rare_dtypes<indexing_algorithms>},
    {"concat", with_rare_dtypes<concat_algorithms>},
    {"lrn", lrn_algorithms},
    {"non_max_suppression", non_max_suppression_algorithms},
    {"non_zero", with_rare_dtypes<non_zero_algorithms>},
    {"normalization", normalization_algorithms},
    {"pad", with_rare_dtypes<pad_algorithms>},
    {"pooling_gradient", pooling_gradient_algorithms},
    {"random", random_algorithms},
    {"recurrence", recurrence_algorithms},
    {"recurrence_step", recurrence_step_algorithms},
    {"resize", resize_algorithms},
    {"roi_align", roi_align_algorithms},
    {"separable_pooling", separable_pooling_algorithms},
    {"sort_rows", with_rare_dtypes<sort_rows_algorithms>},
    {"top_k", with_rare_dtypes<top_k_algorithms>},
    {"window", window_algorithms},

    {"loop", loop_algorithms},
    {"scan", scan_algorithms},
    {"portable", portable_algorithms},
};

// Their selectors ask the vector code what it can do, and so would keep it in a build that has no use for it.
constexpr bool kHasQuantizedKernels = kHasDType<int8_t> || kHasDType<uint8_t>;
constexpr bool kHasNarrowKernels = has_part(Part::Kind::Family, "narrow_matmul");

Preference no_preference(const Problem& /*problem*/) {
  return {};
}

}  // namespace

Families<Algorithms> algorithm_families() {
  return kFamilies;
}

KernelTable kernel_table() {
  return {.algorithms = rows_of(algorithm_families()),
          .selectors = {select_matmul, select_convolution,
                        kHasQuantizedKernels ? select_quantized : no_preference,
                        kHasNarrowKernels ? select_narrow_matmul : no_preference, select_attention},
          .fusion_rules = fusion_rules()};
}

CpuProfile find_profile(int threads) {
  return {
      .name = processor_name(),
      .instruction_set = simd::gemm_kernels().target,
      .threads = threads,
      .float_lanes = simd::gemm_kernels().lanes,
      .l2_bytes = cache_sizes().level2,
      .has_vnni = kHasQuantizedKernels && simd::integer_gemm_kernels(simd::IntegerMethod::Vnni) != nullptr,
      .sparse_gemm_time = time_sparse_against_tiles()};
}

}  // namespace graven::dnn::cpu
