// The selections are sorted by group, so that each matrix is read once for many rows.
#include "schema/grouped_matmul.h"

#include <numeric>

#include "dnn/cpu/gemm/gemm.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/processor.h"
#include "dnn/cpu/support.h"
#include "dnn/portable/host.h"

namespace graven::dnn::cpu {
namespace {

class GroupedMatMul final : public Kernel {
 public:
  static bool supports(const Problem& problem) {
    return problem.outputs[0].dtype == DType::Float32 && problem.inputs[1].count() > 0;
  }

  explicit GroupedMatMul(const Problem& problem)
      : group_dtype_(problem.inputs[2].dtype),
        selections_(problem.inputs[2].count()),
        per_row_(problem.inputs[2].shape[1]),
        groups_(problem.inputs[1].shape[0]),
        n_(problem.outputs[0].shape[2]),
        k_(problem.inputs[0].shape[1]),
        gemm_({kMostRows, n_, k_}, 1),
        task_columns_(kPanelsPerTask * gemm_.panel_width()) {
    const bool transposes = problem.param.as<schema::GroupedMatMulParam>().transpose_b;
    const MatrixStrides strides = transposes ? MatrixStrides{1, k_} : MatrixStrides{n_, 1};
    const auto pack = [this, strides](const float* w, int64_t panel, float* packed) {
      gemm_.pack_panel(w + panel / gemm_.panel_count() * n_ * k_, strides, panel % gemm_.panel_count(),
                       packed + gemm_.panel_offset(panel));
    };
    w_ = {problem,
          1,
          fmt::format("{} {}", gemm_.layout(), strides.column),
          groups_ * gemm_.packed_size(),
          groups_ * gemm_.panel_count(),
          pack,
          workspace_};
    places_ = workspace_.add<int64_t>(groups_ + 1);
    order_ = workspace_.add<int64_t>(selections_);
    rows_ = workspace_.add<const float*>(selections_);
    blocks_ = workspace_.add<Block>(selections_);
    results_ = workspace_.add<float>(kMostRows * task_columns_, threads_of(problem));
  }

  int64_t workspace_bytes() const override { return workspace_.bytes(); }
  void prepare(Weights& weights, Stream& stream) override { w_.prepare(weights, stream); }

  void run(const Call& call) override {
    const int64_t blocks = sort_into_blocks(call);
    const float* w = w_.get(call);
    const int64_t slices = ceil_div(n_, task_columns_);
    pool_of(call.stream).for_each(blocks * slices, [&](int64_t task, int thread) {
      multiply(call, blocks_.in(call)[task / slices], w, task % slices * task_columns_,
               results_.in(call, thread));
    });
  }

 private:
  static constexpr int64_t kMostRows = 16 * int64_t{simd::kTileRows}, kPanelsPerTask = 4;

  // Sorted selections of one group.
  struct Block {
    int64_t group;
    Range places;
  };

  // A counting sort. Gives the number of blocks.
  int64_t sort_into_blocks(const Call& call) const {
    const auto group_of = [&](int64_t selection) {
      const auto group = load_element<int64_t>(call.inputs[2], group_dtype_, selection);
      if (group < 0 || group >= groups_) portable::refuse_index(group, groups_);
      return group;
    };
    int64_t* places = places_.in(call);
    std::fill_n(places, groups_ + 1, 0);
    for (int64_t selection = 0; selection < selections_; ++selection) ++places[group_of(selection) + 1];
    std::partial_sum(places, places + groups_ + 1, places);

    int64_t blocks = 0;
    for (int64_t group = 0; group < groups_; ++group) {
      for (int64_t first = places[group]; first < places[group + 1]; first += kMostRows)
        blocks_.in(call)[blocks++] = {group, {first, std::min(first + kMostRows, places[group + 1])}};
    }
    for (int64_t selection = 0; selection < selections_; ++selection) {
      const int64_t place = places[group_of(selection)]++;
      order_.in(call)[place] = selection;
      rows_.in(call)[place] = call.in<float>(0) + selection / per_row_ * k_;
    }
    return blocks;
  }

  void multiply(const Call& call, const Block& block, const float* w, int64_t column, float* results) const {
    const int64_t columns = std::min(task_columns_, n_ - column);
    const FlushDenormals flush;
    gemm_.multiply(
        {.m = block.places.size(),
         .n = columns,
         .a_runs = rows_.in(call) + block.places.begin,
         .a_stride = selections_,
         .k = k_,
         .b = w + block.group * gemm_.packed_size() + gemm_.panel_offset(column / gemm_.panel_width()),
         .panel_stride = gemm_.panel_size(),
         .out = results,
         .out_stride = columns});
    for (int64_t place = block.places.begin; place < block.places.end; ++place, results += columns)
      std::copy_n(results, columns, call.out<float>() + order_.in(call)[place] * n_ + column);
  }

  DType group_dtype_;
  int64_t selections_, per_row_, groups_, n_, k_;
  Gemm gemm_;
  int64_t task_columns_;
  WorkspaceLayout workspace_;
  PackedOperand w_;
  WorkspaceLayout::Part<int64_t> places_, order_;
  WorkspaceLayout::Part<const float*> rows_;
  WorkspaceLayout::Part<Block> blocks_;
  WorkspaceLayout::Part<float> results_;
};

}  // namespace

Algorithms grouped_matmul_algorithms() {
  return {{"GroupedMatMul", "sorted", create_if_supported<GroupedMatMul>}};
}

}  // namespace graven::dnn::cpu
