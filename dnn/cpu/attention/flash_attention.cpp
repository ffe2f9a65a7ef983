// One block of queries against one block of keys at a time, so that the scores stay in the cache and their
// whole matrix never exists.
#include "dnn/attention_geometry.h"
#include "dnn/cpu/attention/family.h"
#include "dnn/cpu/attention/online_softmax_simd.h"
#include "dnn/cpu/gemm/gemm.h"
#include "dnn/cpu/gemm/unpacked_simd.h"
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/last_prepared.h"
#include "dnn/cpu/processor.h"
#include "dnn/cpu/simd/reduce.h"
#include "dnn/cpu/support.h"

namespace graven::dnn::cpu {
namespace {

constexpr int64_t kMostRows = 12 * simd::kTileRows;
// A multiple of every panel's width.
constexpr int64_t kBlockKeys = 384;

// A task takes some rows of a group of heads, which share their keys and values. The rows of a group are the
// queries of each of its heads in turn.
class FlashAttention : public Kernel {
 public:
  static bool supports(const Problem& problem) { return is_plain_float32(problem); }

  int64_t workspace_bytes() const override { return workspace.bytes(); }

  void run(const Call& call) override {
    const int64_t groups = g.heads / group_heads_;
    pool_of(call.stream).for_each(g.batch * groups * blocks_, [&](int64_t index, int thread) {
      const int64_t head = index / blocks_ % groups * group_heads_;
      const Range rows = part_of(group_heads_ * g.queries, blocks_, index % blocks_, row_unit_);
      attend({call, thread, index / blocks_ / groups, head, g.key_head_of(head), rows});
    });
  }

 protected:
  struct Task {
    const Call& call;
    int thread;
    int64_t sample, first_head, key_head;
    Range rows;
  };

  FlashAttention(const Problem& problem, bool groups_heads, int64_t row_unit)
      : g(attention_geometry(problem)),
        threads(threads_of(problem)),
        group_heads_(groups_heads ? g.heads / g.key_heads : 1),
        row_unit_(row_unit) {
    const int64_t rows = group_heads_ * g.queries;
    const int64_t groups = g.batch * g.heads / group_heads_;
    blocks_ = std::clamp(ceil_div(threads, groups), ceil_div(rows, kMostRows), ceil_div(rows, row_unit));
    scores_ = workspace.add<float>(most_rows() * score_stride, threads);
    weighted_ = workspace.add<float>(most_rows() * g.value_size, threads);
  }

  virtual void begin(const Task& task) = 0;
  // Q K^T, in rows that are `score_stride` apart.
  virtual void multiply_keys(const Task& task, Range keys, float* scores) const = 0;
  // In dense rows.
  virtual void multiply_values(const Task& task, Range keys, const float* weights, float* out) const = 0;

  int64_t most_rows() const { return part_of(group_heads_ * g.queries, blocks_, 0, row_unit_).size(); }
  const float* key_of(const Task& task, int64_t key) const {
    return task.call.in<float>(g.k.input) + g.k.at(task.sample, task.key_head, key);
  }
  const float* value_of(const Task& task, int64_t key) const {
    return task.call.in<float>(g.v.input) + g.v.at(task.sample, task.key_head, key);
  }
  // Calls visit(place in the task, head, query).
  template <class Visit>
  void for_each_row(const Task& task, Visit visit) const {
    int64_t head = task.first_head + task.rows.begin / g.queries, query = task.rows.begin % g.queries;
    for (int64_t i = 0; i < task.rows.size(); ++i) {
      visit(i, head, query);
      if (++query == g.queries) query = 0, ++head;
    }
  }

  const AttentionGeometry g;
  const int threads;
  const int64_t score_stride = round_up(std::min(g.keys, kBlockKeys), simd::gemm_kernels().lanes);
  WorkspaceLayout workspace;

 private:
  void attend(const Task& task) {
    const FlushDenormals flush;
    const Call& call = task.call;
    const std::span queries(queries_.in(call, task.thread), task.rows.size());
    int64_t visible_keys = 0;
    for_each_row(task, [&](int64_t i, int64_t head, int64_t query) {
      queries[i] = {
          .bias = g.has_bias ? call.in<float>(g.bias.input) + g.bias.at(task.sample, head, query) : nullptr,
          .visible_keys = g.visible_keys(query),
          .out = call.out<float>() + g.out.at(task.sample, head, query)};
      visible_keys = std::max(visible_keys, queries[i].visible_keys);
    });

    begin(task);
    float* scores = scores_.in(call, task.thread);
    float* weighted = weighted_.in(call, task.thread);
    for (int64_t first = 0; first < visible_keys; first += kBlockKeys) {
      const Range keys{first, std::min(first + kBlockKeys, visible_keys)};
      multiply_keys(task, keys, scores);
      softmax_.weigh({scores, score_stride, first, keys.size(), static_cast<float>(g.scale),
                      g.bias_key_stride, g.masking_bias},
                     queries);
      multiply_values(task, keys, scores, weighted);
      if (g.hides_values() && std::isnan(reduce_.sum_of_row(weighted, task.rows.size() * g.value_size))) {
        for (int64_t i = 0; i < task.rows.size(); ++i)
          sum_read_values(task, keys, queries[i], scores + i * score_stride, weighted + i * g.value_size);
      }
      softmax_.accumulate(weighted, g.value_size, queries, first == 0, keys.end == visible_keys);
    }
    for (const simd::Query& query : queries) {
      if (g.gives_zeros(query.total)) std::fill_n(query.out, g.value_size, 0.0F);
    }
  }

  // In the GEMM, a hidden value that is not finite makes a NaN even at a weight of zero.
  void sum_read_values(const Task& task, Range keys, const simd::Query& query, const float* weights,
                       float* out) const {
    if (!std::isnan(reduce_.sum_of_row(out, g.value_size))) return;
    std::fill_n(out, g.value_size, 0.0F);
    for (int64_t key = keys.begin; key < std::min(keys.end, query.visible_keys); ++key) {
      if (query.bias != nullptr && g.excludes(query.bias[key * g.bias_key_stride])) continue;
      const float* value = value_of(task, key);
      for (int64_t i = 0; i < g.value_size; ++i) out[i] += weights[key - keys.begin] * value[i];
    }
  }

  const simd::OnlineSoftmaxKernels& softmax_ = simd::online_softmax_kernels();
  const simd::ReduceKernels& reduce_ = simd::reduce_kernels();
  const int64_t group_heads_, row_unit_;
  int64_t blocks_;
  WorkspaceLayout::Part<simd::Query> queries_ = workspace.add<simd::Query>(kMostRows, threads);
  WorkspaceLayout::Part<float> scores_, weighted_;
};

// For many queries. Each thread packs the keys and values of the head that it works on.
class PackedAttention final : public FlashAttention {
 public:
  explicit PackedAttention(const Problem& problem)
      : FlashAttention(problem, /*groups_heads=*/false, simd::kTileRows) {}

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

// For few queries, as in decoding. It reads the keys and values where they lie, once for all heads that share
// them.
class UnpackedAttention final : public FlashAttention {
 public:
  explicit UnpackedAttention(const Problem& problem) : FlashAttention(problem, /*groups_heads=*/true, 1) {}

 private:
  void begin(const Task& task) override {
    for_each_row(task, [&](int64_t i, int64_t head, int64_t query) {
      std::copy_n(task.call.in<float>(g.q.input) + g.q.at(task.sample, head, query), g.size,
                  gathered_.in(task.call, task.thread) + i * g.size);
    });
  }

  void multiply_keys(const Task& task, Range keys, float* scores) const override {
    kernels_.dot_rows({task.rows.size(), keys.size(), g.size, gathered_.in(task.call, task.thread), g.size,
                       key_of(task, keys.begin), g.k.row, scores, score_stride});
  }

  void multiply_values(const Task& task, Range keys, const float* weights, float* out) const override {
    kernels_.combine_rows({task.rows.size(), g.value_size, keys.size(), weights, score_stride,
                           value_of(task, keys.begin), g.v.row, out, g.value_size});
  }

  const simd::UnpackedKernels<float>& kernels_ = simd::unpacked_kernels();
  const WorkspaceLayout::Part<float> gathered_ = workspace.add<float>(most_rows() * g.size, threads);
};

}  // namespace

Algorithms attention_algorithms() {
  return {{"Attention", "flash", create_if_supported<PackedAttention>},
          {"Attention", "flash_unpacked", create_if_supported<UnpackedAttention>}};
}

}  // namespace graven::dnn::cpu
