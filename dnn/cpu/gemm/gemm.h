#pragma once

#include <optional>

#include "dnn/cpu/gemm/micro_kernel.h"
#include "dnn/cpu/gemm/sparse.h"
#include "dnn/cpu/packed_operand.h"
#include "dnn/cpu/thread_pool.h"
#include "dnn/geometry.h"

namespace graven::dnn::cpu {

// A GEMM of a given size: how its right operand is packed, and how it is cut into tasks.
template <class T>
class BasicGemm {
 public:
  using Block = simd::BasicGemmBlock<T>;

  static bool supports(Product product) { return product == Product::Plain || Rowwise::is_available(); }

  // `parallelism` is the number of threads that the tasks of one such product should keep busy.
  // Doubles have only plain products. A row of A lies in `segments` runs.
  BasicGemm(int64_t rows, int64_t columns, int64_t depth, int parallelism, Product product = Product::Plain,
            int64_t segments = 1);

  bool is_recommended(bool rectified) const { return !rowwise_ || rowwise_->pays(columns_, rectified); }

  int64_t panel_width() const { return panel_width_; }
  int64_t panel_count() const { return ceil_div(columns_, panel_width()); }
  int64_t panel_size() const { return depth_ * panel_width(); }
  int64_t packed_size() const { return panel_count() * panel_size(); }
  // Counts through matrices that are packed one after another.
  int64_t panel_offset(int64_t panel) const { return panel * panel_size(); }
  // Names the layout.
  std::string layout() const { return fmt::format("panels {}", panel_width()); }
  // Packs one panel of a (depth, columns) matrix to `panel`.
  void pack_panel(const T* b, MatrixStrides strides, int64_t index, T* panel) const;
  void pack(const T* b, MatrixStrides strides, T* packed) const;

  int64_t task_count() const { return row_blocks_ * column_blocks_; }
  int64_t max_task_rows() const { return rows_of(0).size(); }
  int64_t scratch_size() const { return rowwise_ ? rowwise_->scratch_size() : 0; }
  Range rows_of(int64_t task) const;

  // Runs one task. `block` describes A from the task's first row, and everything else from the start of the
  // whole product; its rows, columns and the sizes of its panels are filled in here.
  void run(int64_t task, Block block) const;

  // Runs a complete block, of at most the depth given above. The caller flushes denormals.
  void multiply(Block block) const;

 private:
  void share_out(int64_t wanted, int64_t threads, Product product);
  int64_t quickest_row_blocks(int64_t threads) const;

  const simd::GemmKernels<T>* kernels_ = &simd::gemm_kernels<T>();
  int64_t rows_, columns_, depth_;
  std::optional<Rowwise> rowwise_;
  int64_t panel_width_, chunk_depth_;
  int64_t row_blocks_, column_blocks_;
};

using Gemm = BasicGemm<float>;

}  // namespace graven::dnn::cpu
