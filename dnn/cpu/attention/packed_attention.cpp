#include "dnn/cpu/attention/family.h"
#include "dnn/cpu/attention/flash_attention.h"
#include "dnn/cpu/last_prepared.h"

namespace graven::dnn::cpu {
namespace {

// For many queries. Each thread packs the keys and values of the head that it works on.
class PackedAttention final : public FlashAttention {
 public:
  explicit PackedAttention(const Problem& problem) : FlashAttention(problem, {.row_unit = simd::kTileRows}) {}

  void run(const Call& call) override {
    last_head_.forget_all();
    FlashAttention::run(call);
  }

 private:
  void begin(const Task& task) override {
    if (last_head_.repeats(task.thread, task.sample * g.key_heads + task.key_head)) return;
    key_gemm_.pack(key_of(task, 0), {1, g.k.row}, keys_.in(task.call, task.thread));
    value_gemm_.pack(value_of(task, 0), {g.v.row, 1}, values_.in(task.call, task.thread));
  }

  // The packed keys end in zeros, so the last vector can be whole.
  void multiply_keys(const Task& task, Range keys, float* scores) const override {
    const float* values = values_.in(task.call, task.thread);
    key_gemm_.multiply(
        {.m = task.rows.size(),
         .n = round_up(keys.size(), simd::gemm_kernels().lanes),
         .a = task.call.in<float>(g.q.input) + g.q.at(task.sample, task.first_head, task.rows.begin),
         .a_stride = g.q.row,
         .k = g.size,
         .b = keys_.in(task.call, task.thread) + keys.begin * g.size,
         .panel_stride = key_gemm_.panel_size(),
         .b_next = values + keys.begin * value_gemm_.panel_width(),
         .out = scores,
         .out_stride = score_stride});
  }

  void multiply_values(const Task& task, Range keys, const float* weights, float* out) const override {
    value_gemm_.multiply({.m = task.rows.size(),
                          .n = g.value_size,
                          .a = weights,
                          .a_stride = score_stride,
                          .k = keys.size(),
                          .b = values_.in(task.call, task.thread) + keys.begin * value_gemm_.panel_width(),
                          .panel_stride = value_gemm_.panel_size(),
                          .out = out,
                          .out_stride = g.value_size});
  }

  const Gemm key_gemm_{{g.queries, g.keys, g.size}, 1}, value_gemm_{{g.queries, g.value_size, g.keys}, 1};
  const WorkspaceLayout::Part<float> keys_ = workspace.add<float>(key_gemm_.packed_size(), threads);
  const WorkspaceLayout::Part<float> values_ = workspace.add<float>(value_gemm_.packed_size(), threads);
  LastPrepared last_head_{threads};
};

}  // namespace

Algorithms packed_attention_algorithms() {
  return {{"Attention", "flash", create_if_supported<PackedAttention>}};
}

}  // namespace graven::dnn::cpu
