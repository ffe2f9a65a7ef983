// One block of queries at a time, so that its scores stay in the cache and the whole score matrix never
// exists.
#include "dnn/attention_geometry.h"
#include "dnn/cpu/attention/family.h"
#include "dnn/cpu/gemm/gemm.h"
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/last_prepared.h"
#include "dnn/cpu/processor.h"
#include "dnn/cpu/simd/reduce.h"
#include "dnn/cpu/support.h"

namespace graven::dnn::cpu {
namespace {

class FlashAttention final : public Kernel {
 public:
  static bool supports(const Problem& problem) { return is_plain_float32(problem); }

  explicit FlashAttention(const Problem& problem)
      : g_(attention_geometry(problem)),
        stride_(round_up(g_.keys, simd::gemm_kernels().lanes)),
        blocks_(ceil_div(g_.queries, rows_that_fit())),
        score_gemm_({g_.queries, g_.keys, g_.size}, 1),
        value_gemm_({g_.queries, g_.value_size, g_.keys}, 1),
        last_head_(threads_of(problem)) {
    const int threads = threads_of(problem);
    keys_ = workspace_.add<float>(score_gemm_.packed_size(), threads);
    values_ = workspace_.add<float>(value_gemm_.packed_size(), threads);
    scores_ = workspace_.add<float>(queries_of(0).size() * stride_, threads);
  }

  int64_t workspace_bytes() const override { return workspace_.bytes(); }

  void run(const Call& call) override {
    last_head_.forget_all();
    pool_of(call.stream).for_each(g_.batch * g_.heads * blocks_, [&](int64_t task, int thread) {
      const int64_t n = task / blocks_ / g_.heads;
      const int64_t head = task / blocks_ % g_.heads;
      pack_head(call, thread, n, g_.key_head_of(head));
      attend(call, thread, n, head, queries_of(task % blocks_));
    });
  }

 private:
  static constexpr int64_t kMostTiles = 12, kMostRows = kMostTiles * simd::kTileRows;

  int64_t rows_that_fit() const {
    const int64_t tiles = cache_sizes().level2 / 4 / (stride_ * int64_t{sizeof(float)} * simd::kTileRows);
    return std::clamp<int64_t>(tiles, 4, kMostTiles) * simd::kTileRows;
  }

  Range queries_of(int64_t block) const { return part_of(g_.queries, blocks_, block, simd::kTileRows); }

  void pack_head(const Call& call, int thread, int64_t n, int64_t key_head) {
    if (last_head_.repeats(thread, n * g_.key_heads + key_head)) return;
    score_gemm_.pack(call.in<float>(g_.k.input) + g_.k.at(n, key_head), {1, g_.k.row},
                     keys_.in(call, thread));
    value_gemm_.pack(call.in<float>(g_.v.input) + g_.v.at(n, key_head), {g_.v.row, 1},
                     values_.in(call, thread));
  }

  void attend(const Call& call, int thread, int64_t n, int64_t head, Range queries) const {
    const FlushDenormals flush;
    float* scores = scores_.in(call, thread);
    const int64_t keys = g_.visible_keys(queries.end - 1);
    // The packed keys end in zeros, so the last vector can be whole.
    score_gemm_.multiply({.m = queries.size(),
                          .n = round_up(keys, simd::gemm_kernels().lanes),
                          .a = call.in<float>(g_.q.input) + g_.q.at(n, head, queries.begin),
                          .a_stride = g_.q.row,
                          .k = g_.size,
                          .b = keys_.in(call, thread),
                          .panel_stride = score_gemm_.panel_size(),
                          .out = scores,
                          .out_stride = stride_});
    float of_row[kMostRows];  // Its largest logit, and then the sum of its weights.
    for (int64_t i = 0, query = queries.begin; query < queries.end; ++i, ++query) {
      of_row[i] = kernels_.logits_and_max(scores + i * stride_, g_.visible_keys(query),
                                          static_cast<float>(g_.scale), bias_of(call, n, head, query),
                                          g_.bias_key_stride, g_.masking_bias, scores + i * stride_);
    }
    for (int64_t i = 0; i < queries.size(); ++i) {
      float* row = scores + i * stride_;
      const int64_t visible = g_.visible_keys(queries.begin + i);
      of_row[i] = kernels_.exponentials(row, visible, of_row[i] == -INFINITY ? 0 : of_row[i], false, row);
      std::fill(row + visible, row + keys, 0.0F);
    }
    float* out = call.out<float>() + g_.out.at(n, head, queries.begin);
    value_gemm_.multiply({.m = queries.size(),
                          .n = g_.value_size,
                          .a = scores,
                          .a_stride = stride_,
                          .k = keys,
                          .b = values_.in(call, thread),
                          .panel_stride = value_gemm_.panel_size(),
                          .out = out,
                          .out_stride = g_.out.row});
    for (int64_t i = 0; i < queries.size(); ++i, out += g_.out.row) {
      if (g_.hides_values() && std::isnan(kernels_.sum_of_row(out, g_.value_size)))
        sum_read_values(call, n, head, queries.begin + i, scores + i * stride_, out);
      if (g_.gives_zeros(of_row[i])) {
        std::fill_n(out, g_.value_size, 0.0F);
      } else {
        kernels_.rescale(out, g_.value_size, 1 / of_row[i], 0);
      }
    }
  }

  const float* bias_of(const Call& call, int64_t n, int64_t head, int64_t query) const {
    return g_.has_bias ? call.in<float>(g_.bias.input) + g_.bias.at(n, head, query) : nullptr;
  }

  // In the GEMM, a hidden value that is not finite makes a NaN even at a weight of zero.
  void sum_read_values(const Call& call, int64_t n, int64_t head, int64_t query, const float* weights,
                       float* out) const {
    const float* bias = bias_of(call, n, head, query);
    std::fill_n(out, g_.value_size, 0.0F);
    for (int64_t key = 0; key < g_.visible_keys(query); ++key) {
      if (bias != nullptr && g_.excludes(bias[key * g_.bias_key_stride])) continue;
      const float* value = call.in<float>(g_.v.input) + g_.v.at(n, g_.key_head_of(head), key);
      for (int64_t i = 0; i < g_.value_size; ++i) out[i] += weights[key] * value[i];
    }
  }

  const simd::ReduceKernels& kernels_ = simd::reduce_kernels();
  AttentionGeometry g_;
  int64_t stride_;  // Of a row of scores.
  int64_t blocks_;
  Gemm score_gemm_, value_gemm_;
  WorkspaceLayout workspace_;
  WorkspaceLayout::Part<float> keys_, values_, scores_;
  LastPrepared last_head_;
};

}  // namespace

Algorithms attention_algorithms() {
  return {{"Attention", "flash", create_if_supported<FlashAttention>}};
}

}  // namespace graven::dnn::cpu
