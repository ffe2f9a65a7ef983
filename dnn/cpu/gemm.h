#pragma once

#include "dnn/cpu/simd/gemm.h"
#include "dnn/cpu/thread_pool.h"
#include "dnn/geometry.h"

namespace graven::dnn::cpu {

// A matrix product of a given size: how its right operand is packed, and how it is cut into tasks.
class Gemm {
 public:
  // `parallelism` is the number of threads that the tasks of one such product should keep busy.
  Gemm(int64_t rows, int64_t columns, int64_t depth, int parallelism);

  int64_t panel_width() const { return kernels_->panel_width; }
  int64_t panel_count() const { return ceil_div(columns_, panel_width()); }
  int64_t panel_floats() const { return depth_ * panel_width(); }
  int64_t packed_floats() const { return panel_count() * panel_floats(); }
  // Packs one panel of a (depth, columns) matrix to `panel`.
  void pack_panel(const float* b, MatrixStrides strides, int64_t index, float* panel) const;
  void pack(const float* b, MatrixStrides strides, float* packed) const;

  int64_t task_count() const { return row_blocks_ * column_blocks_; }
  int64_t max_task_rows() const { return rows_of(0).size(); }
  Range rows_of(int64_t task) const;

  // Runs one task. `block` describes A from the task's first row, and everything else from the start of the
  // whole product; its rows, columns and panel_stride are filled in here.
  void run(int64_t task, simd::GemmBlock block) const;

  // Runs a complete block, of at most the depth given above. The caller flushes denormals.
  void multiply(const simd::GemmBlock& block) const;

 private:
  const simd::GemmKernels* kernels_ = &simd::gemm_kernels();
  int64_t rows_, columns_, depth_;
  int64_t chunk_depth_;
  int64_t row_blocks_, column_blocks_;
};

}  // namespace graven::dnn::cpu
