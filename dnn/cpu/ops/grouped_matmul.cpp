#include "schema/grouped_matmul.h"

#include "dnn/cpu/gemm/gemm.h"
#include "dnn/cpu/gemm/selections.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/processor.h"
#include "dnn/cpu/support.h"

namespace graven::dnn::cpu {
namespace {

class GroupedMatMul final : public Kernel {
 public:
  static bool supports(const Problem& problem) {
    return problem.outputs[0].dtype == DType::Float32 && problem.inputs[1].count() > 0;
  }

  explicit GroupedMatMul(const Problem& problem)
      : groups_(problem.inputs[1].shape[0]),
        n_(problem.outputs[0].shape[2]),
        k_(problem.inputs[0].shape[1]),
        gemm_({kMostRows, n_, k_}, 1),
        task_columns_(kPanelsPerTask * gemm_.panel_width()),
        selections_(problem, groups_, kMostRows, workspace_) {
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
    rows_ = workspace_.add<const float*>(selections_.count());
    results_ = workspace_.add<float>(kMostRows * task_columns_, threads_of(problem));
  }

  int64_t workspace_bytes() const override { return workspace_.bytes(); }
  void prepare(Weights& weights, Stream& stream) override { w_.prepare(weights, stream); }

  void run(const Call& call) override {
    const std::span blocks = selections_.sort(call);
    for (int64_t place = 0; place < selections_.count(); ++place)
      rows_.in(call)[place] = call.in<float>(0) + selections_.row_of_x(call, place) * k_;
    const float* w = w_.get(call);
    const int64_t slices = ceil_div(n_, task_columns_);
    pool_of(call.stream).for_each(std::ssize(blocks) * slices, [&](int64_t task, int thread) {
      multiply(call, blocks[task / slices], w, task % slices * task_columns_, results_.in(call, thread));
    });
  }

 private:
  static constexpr int64_t kMostRows = 16 * int64_t{simd::kTileRows}, kPanelsPerTask = 4;

  void multiply(const Call& call, const Selections::Block& block, const float* w, int64_t column,
                float* results) const {
    const int64_t columns = std::min(task_columns_, n_ - column);
    const FlushDenormals flush;
    gemm_.multiply(
        {.m = block.places.size(),
         .n = columns,
         .a_runs = rows_.in(call) + block.places.begin,
         .a_stride = selections_.count(),
         .k = k_,
         .b = w + block.group * gemm_.packed_size() + gemm_.panel_offset(column / gemm_.panel_width()),
         .panel_stride = gemm_.panel_size(),
         .out = results,
         .out_stride = columns});
    for (int64_t place = block.places.begin; place < block.places.end; ++place, results += columns)
      std::copy_n(results, columns, call.out<float>() + selections_.row_of_result(call, place) * n_ + column);
  }

  int64_t groups_, n_, k_;
  Gemm gemm_;
  int64_t task_columns_;
  WorkspaceLayout workspace_;
  Selections selections_;
  PackedOperand w_;
  WorkspaceLayout::Part<const float*> rows_;
  WorkspaceLayout::Part<float> results_;
};

}  // namespace

Algorithms grouped_matmul_algorithms() {
  return {{"GroupedMatMul", "sorted", create_if_supported<GroupedMatMul>}};
}

}  // namespace graven::dnn::cpu
