#pragma once

#include <string>
#include "dnn/cpu/gemm/micro_kernel.h"
#include "dnn/cpu/packed_operand.h"
#include "dnn/cpu/thread_pool.h"
#include "dnn/geometry.h"

namespace graven::dnn::cpu {

// The driver of a GEMM of a given size: how B is packed, how M and N are cut into tasks, and K into blocks.
template <class T>
class BasicGemm {
 public:
  using Block = simd::BasicGemmBlock<T>;

  // `parallelism` is the number of threads that the tasks of one such GEMM should keep busy.
  BasicGemm(const GemmShape& shape, int parallelism, MicroKernelKind kind = MicroKernelKind::Tiles);

  int64_t panel_width() const { return panel_width_; }
  int64_t panel_count() const { return ceil_div(shape_.n, panel_width()); }
  int64_t panel_size() const { return shape_.k * panel_width(); }
  int64_t packed_size() const { return panel_count() * panel_size(); }
  // Counts through matrices that are packed one after another.
  int64_t panel_offset(int64_t panel) const { return panel * panel_size(); }
  // Names the layout, which depends on neither M nor the micro-kernel.
  std::string layout() const { return fmt::format("panels {}", panel_width()); }

  // Packs one panel of a (K, N) matrix to `panel`.
  void pack_panel(const T* b, MatrixStrides strides, int64_t index, T* panel) const;
  void pack(const T* b, MatrixStrides strides, T* packed) const;

  int64_t task_count() const { return m_blocks_ * n_blocks_; }
  int64_t max_task_rows() const { return rows_of(0).size(); }
  int64_t scratch_size() const { return scratch_size_; }
  Range rows_of(int64_t task) const;

  // Runs one task. `block` describes A from the task's first row, and everything else from the start of the
  // whole GEMM; its m, n and the sizes of its panels are filled in here.
  void run(int64_t task, Block block) const;
  // Runs a complete block, of at most the K given above. The caller flushes denormals.
  void multiply(Block block) const;

 private:
  bool spans_panels() const { return kernel_.least_panels > 1; }
  // The most of these runs that one block of K takes: several whole ones, or a part of one.
  GemmShape k_block(int64_t segments, int64_t run) const;
  void share_out(int64_t wanted, int64_t threads);
  int64_t quickest_m_blocks(int64_t threads) const;
  void lay_out_scratch();

  GemmShape shape_;
  MicroKernel<T> kernel_;
  int64_t panel_width_, most_block_k_;
  int64_t m_blocks_, n_blocks_;
  int64_t scratch_size_ = 0, first_memo_ = 0, memo_size_ = 0;  // Each block of K has a memo.
};

using Gemm = BasicGemm<float>;

}  // namespace graven::dnn::cpu
