#pragma once

#include "dnn/attention_geometry.h"
#include "dnn/cpu/attention/online_softmax_simd.h"
#include "dnn/cpu/gemm/gemm.h"
#include "dnn/cpu/simd/reduce.h"
#include "dnn/cpu/support.h"

namespace graven::dnn::cpu {

// One block of queries against one block of keys at a time, so that the scores stay in the cache and their
// whole matrix never exists. A task takes some rows of a group of heads, and a part of the keys. The rows of
// a group are the queries of each of its heads in turn.
class FlashAttention : public Kernel {
 public:
  static bool supports(const Problem& problem) { return is_plain_float32(problem); }

  int64_t workspace_bytes() const override { return workspace.bytes(); }
  void run(const Call& call) override;

 protected:
  static constexpr int64_t kMostRows = 12 * simd::kTileRows;
  // A multiple of every panel's width.
  static constexpr int64_t kBlockKeys = 384;

  struct Split {
    int64_t group_heads = 1, row_unit = 1, key_parts = 1;
  };
  struct Task {
    const Call& call;
    int thread;
    int64_t sample, first_head, key_head;
    Range rows, keys;
  };

  FlashAttention(const Problem& problem, const Split& split, DType keys_and_values = DType::Float32);

  virtual void begin(const Task& task) = 0;
  // Q K^T, in rows that are `score_stride` apart.
  virtual void multiply_keys(const Task& task, Range keys, float* scores) const = 0;
  // In dense rows.
  virtual void multiply_values(const Task& task, Range keys, const float* weights, float* out) const = 0;

  int64_t most_rows() const;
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
  const DType stored;  // The type of the keys and the values.
  const int threads;
  const int64_t score_stride = round_up(std::min(g.keys, kBlockKeys), simd::gemm_kernels().lanes);
  WorkspaceLayout workspace;

 private:
  Task task_at(const Call& call, int64_t index, int thread) const;
  float* result_of(const Task& task, int64_t head, int64_t query) const;
  int64_t keys_to_read(std::span<const simd::Query> queries) const;
  void attend(const Task& task, std::span<simd::Query> queries, float* partial_results);
  void sum_read_values(const Task& task, Range keys, int64_t head, const simd::Query& query,
                       const float* weights, float* out) const;
  void merge_parts(const Call& call, int64_t first_task) const;

  const simd::OnlineSoftmaxKernels& softmax_ = simd::online_softmax_kernels();
  const simd::ReduceKernels& reduce_ = simd::reduce_kernels();
  const Split split_;
  int64_t row_blocks_, tasks_;
  WorkspaceLayout::Part<simd::Query> queries_;  // For each thread; with parts of the keys, for each task.
  WorkspaceLayout::Part<float> scores_, weighted_, partial_results_;
};

}  // namespace graven::dnn::cpu
