// MatMul on its operands as they lie: of few rows, of one column, of small matrices, or of integers.
#include <optional>

#include "dnn/cpu/gemm/epilogue.h"
#include "dnn/cpu/gemm/family.h"
#include "dnn/cpu/gemm/unpacked_simd.h"
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/processor.h"
#include "dnn/cpu/support.h"
#include "dnn/geometry.h"
#include "schema/matmul.h"

namespace graven::dnn::cpu {
namespace {

constexpr int64_t kMostBlockRows = 2 * simd::kUnpackedRows;
// The rows of a block of the result stay in the cache.
constexpr int64_t kMostBlockColumns = 1024, kColumnUnit = 64;

// One column of results lies as one row does: that of the transposed product.
MatMulGeometry transposed(const MatMulGeometry& g) {
  return {g.batch, g.n, g.m, g.k, g.b_matrix, g.a_matrix, {g.b.column, g.b.row}, {g.a.column, g.a.row}};
}

bool has_epilogue(const Problem& problem) {
  return problem.inputs.size() > 2 ||
         problem.param.as<schema::MatMulParam>().activation.kind() != schema::ActivationKind::Identity;
}

// A task is a block of one matrix of the result.
class BlockedMatMul : public Kernel {
 public:
  int64_t workspace_bytes() const override { return workspace_.bytes(); }

  void run(const Call& call) override {
    const int64_t blocks = row_blocks_ * column_blocks_;
    const int64_t cost = (g.m + 2) * g.n / blocks * g.k / 8 + 32;
    pool_of(call.stream).for_ranges(g.batch * blocks, cost, [&](Range tasks, int thread) {
      const FlushDenormals flush;
      for (int64_t task = tasks.begin; task < tasks.end; ++task) {
        if (blocks == 1) {
          multiply(call, thread, task, {0, g.m}, {0, g.n});
        } else {
          multiply(call, thread, task / blocks,
                   part_of(g.m, row_blocks_, task % row_blocks_, simd::kUnpackedRows),
                   part_of(g.n, column_blocks_, task % blocks / row_blocks_, kColumnUnit));
        }
      }
    });
  }

 protected:
  explicit BlockedMatMul(const Problem& problem)
      : g(with_batch_as_rows(matmul_geometry(problem))), is_transposed(g.n == 1 && g.m > 1) {
    const int threads = threads_of(problem);
    if (is_transposed) g = transposed(g);
    takes_dots = g.b.row == 1 && (g.b.column != 1 || g.n == 1);
    row_blocks_ = ceil_div(g.m, kMostBlockRows);
    const int64_t wanted =
        std::max(ceil_div(g.n, kMostBlockColumns), ceil_div(threads, g.batch * row_blocks_));
    column_blocks_ = std::min(wanted, ceil_div(g.n, kColumnUnit));
    if (takes_dots && g.a.column != 1)
      a_rows = workspace_.add<std::byte>(
          problem.inputs[0].bytes() / problem.inputs[0].count() * std::min(g.m, kMostBlockRows) * g.k,
          threads);
    if (has_epilogue(problem)) epilogue.emplace(problem, problem.param.as<schema::MatMulParam>().activation);
  }

  virtual void multiply(const Call& call, int thread, int64_t matrix, Range rows, Range columns) const = 0;

  MatMulGeometry g;
  bool is_transposed, takes_dots;
  std::optional<Epilogue> epilogue;
  WorkspaceLayout::Part<std::byte> a_rows;  // Dot products need them contiguous.

 private:
  int64_t row_blocks_, column_blocks_;
  WorkspaceLayout workspace_;
};

template <class T>
class UnpackedMatMul final : public BlockedMatMul {
 public:
  explicit UnpackedMatMul(const Problem& problem) : BlockedMatMul(problem) {}

 private:
  void multiply(const Call& call, int thread, int64_t matrix, Range rows, Range columns) const override {
    const int64_t first_result = (matrix * g.m + rows.begin) * g.n + columns.begin;
    simd::UnpackedBlock<T> block{
        .m = rows.size(),
        .n = columns.size(),
        .k = g.k,
        .a = call.in<T>(is_transposed ? 1 : 0) + g.a_matrix(matrix) * g.m * g.k + rows.begin * g.a.row,
        .a_stride = g.a.row,
        .b = call.in<T>(is_transposed ? 0 : 1) + g.b_matrix(matrix) * g.k * g.n + columns.begin * g.b.column,
        .b_stride = takes_dots ? g.b.column : g.b.row,
        .out = call.out<T>() + first_result,
        .out_stride = g.n,
        .a_column_stride = g.a.column};
    if (takes_dots && g.a.column != 1) gather_rows(block, reinterpret_cast<T*>(a_rows.in(call, thread)));
    (takes_dots ? kernels_.dot_rows : kernels_.combine_rows)(block);
    if constexpr (std::is_floating_point_v<T>) {
      for (int64_t row = 0; epilogue && row < block.m; ++row) finish(call, first_result + row * g.n, columns);
    }
  }

  static void gather_rows(simd::UnpackedBlock<T>& block, T* rows) {
    for (int64_t k = 0; k < block.k; ++k) {
      for (int64_t row = 0; row < block.m; ++row)
        rows[row * block.k + k] = block.a[row * block.a_stride + k * block.a_column_stride];
    }
    block.a = rows;
    block.a_stride = block.k;
  }

  void finish(const Call& call, int64_t first_result, Range columns) const {
    T* y = call.out<T>() + first_result;
    const T* bias = epilogue->bias<T>(call);
    const T* addend = epilogue->addend<T>(call);
    for (int64_t i = 0; is_transposed && bias != nullptr && i < columns.size(); ++i) y[i] += *bias;
    kernels_.finish(y, columns.size(), bias != nullptr && !is_transposed ? bias + columns.begin : nullptr,
                    addend != nullptr ? addend + first_result : nullptr, epilogue->activation<T>());
  }

  const simd::UnpackedKernels<T>& kernels_ = simd::unpacked_kernels<T>();
};

KernelPtr create(const Problem& problem) {
  const DType dtype = problem.outputs[0].dtype;
  if (!is_plain(problem, dtype) || (is_integer(dtype) ? has_epilogue(problem) : !Epilogue::supports(problem)))
    return nullptr;
  switch (dtype) {
    case DType::Float32: return std::make_unique<UnpackedMatMul<float>>(problem);
    case DType::Float64: return std::make_unique<UnpackedMatMul<double>>(problem);
    case DType::Int32:
    case DType::UInt32: return std::make_unique<UnpackedMatMul<uint32_t>>(problem);
    case DType::Int64:
    case DType::UInt64: return std::make_unique<UnpackedMatMul<uint64_t>>(problem);
    default: return nullptr;
  }
}

}  // namespace

Algorithms unpacked_matmul_algorithms() {
  return {{"MatMul", "unpacked", create}};
}

}  // namespace graven::dnn::cpu
