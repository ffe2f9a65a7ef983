#pragma once

#include "dnn/cpu/simd/gemm.h"
#include "dnn/cpu/thread_pool.h"
#include "dnn/geometry.h"

namespace graven::dnn::cpu {

// A matrix product of a given size: how its right operand is packed, and how it is cut into tasks.
template <class T>
class BasicGemm {
 public:
  using Block = simd::BasicGemmBlock<T>;

  // `parallelism` is the number of threads that the tasks of one such product should keep busy.
  BasicGemm(int64_t rows, int64_t columns, int64_t depth, int parallelism);

  int64_t panel_width() const { return kernels_->panel_width; }
  int64_t panel_count() const { return ceil_div(columns_, panel_width()); }
  int64_t panel_size() const { return depth_ * panel_width(); }
  int64_t packed_size() const { return panel_count() * panel_size(); }
  // Packs one panel of a (depth, columns) matrix to `panel`.
  void pack_panel(const T* b, MatrixStrides strides, int64_t index, T* panel) const;
  void pack(const T* b, MatrixStrides strides, T* packed) const;

  int64_t task_count() const { return row_blocks_ * column_blocks_; }
  int64_t max_task_rows() const { return rows_of(0).size(); }
  Range rows_of(int64_t task) const;

  // Runs one task. `block` describes A from the task's first row, and everything else from the start of the
  // whole product; its rows, columns and panel_stride are filled in here.
  void run(int64_t task, Block block) const;

  // Runs a complete block, of at most the depth given above. The caller flushes denormals.
  void multiply(const Block& block) const;

 private:
  const simd::GemmKernels<T>* kernels_ = &simd::gemm_kernels<T>();
  int64_t rows_, columns_, depth_;
  int64_t chunk_depth_;
  int64_t row_blocks_, column_blocks_;
};

using Gemm = BasicGemm<float>;

}  // namespace graven::dnn::cpu
