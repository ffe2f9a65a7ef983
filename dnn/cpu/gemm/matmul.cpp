#include "schema/matmul.h"

#include "dnn/cpu/gemm/algorithm_rows.h"
#include "dnn/cpu/gemm/epilogue.h"
#include "dnn/cpu/gemm/family.h"
#include "dnn/cpu/gemm/gemm.h"
#include "dnn/cpu/last_prepared.h"
#include "dnn/cpu/packed_operand.h"
#include "dnn/cpu/simd/transpose.h"
#include "dnn/cpu/support.h"

namespace graven::dnn::cpu {
namespace {

template <class T>
class PackedMatMul final : public Kernel {
 public:
  static bool supports(const Problem& problem) {
    return is_plain(problem, dtype_of<T>()) && Epilogue::supports(problem);
  }
  static GemmShape gemm_shape(const Problem& problem) {
    const MatMulGeometry g = with_batch_as_rows(matmul_geometry(problem));
    return {g.m, g.n, g.k};
  }

  explicit PackedMatMul(const Problem& problem, MicroKernelKind kind = MicroKernelKind::Tiles)
      : threads_(threads_of(problem)),
        g_(with_batch_as_rows(matmul_geometry(problem))),
        gemm_({g_.m, g_.n, g_.k}, static_cast<int>(ceil_div(threads_, g_.batch)), kind),
        epilogue_(problem, problem.param.as<schema::MatMulParam>().activation) {
    const int64_t matrix_size = g_.k * g_.n;
    const int64_t matrices = problem.inputs[1].count() / matrix_size;
    const auto pack = [this, matrix_size](const T* b, int64_t panel, T* packed) {
      gemm_.pack_panel(b + panel / gemm_.panel_count() * matrix_size, g_.b, panel % gemm_.panel_count(),
                       packed + gemm_.panel_offset(panel));
    };
    b_ = {problem,
          1,
          fmt::format("{} {}", gemm_.layout(), g_.b.column),
          matrices * gemm_.packed_size(),
          matrices * gemm_.panel_count(),
          pack,
          workspace_};
    scratch_ = workspace_.add<T>(gemm_.scratch_size(), threads_);
    if (g_.a.column != 1) a_rows_ = workspace_.add<T>(gemm_.max_task_rows() * g_.k, threads_);
  }

  int64_t workspace_bytes() const override { return workspace_.bytes(); }
  bool may_overwrite(size_t input) const override { return epilogue_.is_addend(input); }
  void prepare(Weights& weights, Stream& stream) override { b_.prepare(weights, stream); }

  void run(const Call& call) override {
    const T* b = b_.get<T>(call);
    const T* addend = epilogue_.addend<T>(call);
    last_rows_.forget_all();
    pool_of(call.stream).for_each(g_.batch * gemm_.task_count(), [&](int64_t index, int thread) {
      const int64_t matrix = index / gemm_.task_count();
      const int64_t task = index % gemm_.task_count();
      const Range rows = gemm_.rows_of(task);
      const T* a = call.in<T>(0) + g_.a_matrix(matrix) * g_.m * g_.k + rows.begin * g_.a.row;
      const bool repeats_a = last_rows_.repeats(thread, matrix * g_.m + rows.begin);
      if (g_.a.column != 1) {
        if (!repeats_a)
          simd::transpose_function<T>()(a, g_.a.column, a_rows_.in(call, thread), g_.k, g_.k, rows.size());
        a = a_rows_.in(call, thread);
      }
      const int64_t out_offset = matrix * g_.m * g_.n;
      gemm_.run(task, {.a = a,
                       .a_stride = g_.k,
                       .k = g_.k,
                       .b = b + g_.b_matrix(matrix) * gemm_.packed_size(),
                       .out = call.out<T>() + out_offset,
                       .out_stride = g_.n,
                       .bias = epilogue_.bias<T>(call),
                       .addend = addend != nullptr ? addend + out_offset : nullptr,
                       .activation = epilogue_.activation<T>(),
                       .scratch = scratch_.in(call, thread),
                       .repeats_a = repeats_a});
    });
  }

 private:
  int threads_;
  MatMulGeometry g_;
  BasicGemm<T> gemm_;
  Epilogue epilogue_;
  WorkspaceLayout workspace_;
  PackedOperand b_;
  WorkspaceLayout::Part<T> a_rows_, scratch_;
  LastPrepared last_rows_{threads_};
};

}  // namespace

Algorithms matmul_algorithms() {
  return for_operators({"MatMul"}, micro_kernel_rows<PackedMatMul>());
}

}  // namespace graven::dnn::cpu
