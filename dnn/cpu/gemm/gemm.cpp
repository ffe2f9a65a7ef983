#include "dnn/cpu/gemm/gemm.h"

#include <algorithm>
#include <cstring>

#include "dnn/cpu/processor.h"
#include "dnn/cpu/simd/transpose.h"

namespace graven::dnn::cpu {
namespace {

// Fewer multiply-adds than this are not worth a hand-off to another thread.
constexpr int64_t kLeastTaskWork = 1 << 16;
// Of a row. Less would crowd rows whose stride is a multiple of that into a part of the cache's sets.
constexpr int64_t kMostBlockRowBytes = 4096;
constexpr int64_t kMostBlockRows = 240;
constexpr int64_t kTasksPerThread = 4;
// Fetching a panel of B takes as long as multiplying it by this many rows.
constexpr int64_t kRowsPerFetch = 12;
constexpr int64_t kMostSlices = 16;
constexpr size_t kLineBytes = 64;

}  // namespace

// A task multiplies one block of K at a time. That block of A stays in the second-level cache, with the block
// of the result, while panels of B stream through.
template <class T>
BasicGemm<T>::BasicGemm(const GemmShape& shape, int parallelism, MicroKernelKind kind)
    : shape_(shape),
      kernel_(micro_kernel<T>(kind)),
      panel_width_(simd::gemm_kernels<T>().panel_width(shape.n)),
      most_block_k_(ceil_div(shape.k, ceil_div(shape.k, kMostBlockRowBytes / int64_t{sizeof(T)}))) {
  const int64_t budget = cache_sizes().level2 / int64_t{sizeof(T)} / 2;
  const int64_t held_k = std::min(most_block_k_, kernel_.most_held_k);
  const int64_t block_tiles =
      std::clamp<int64_t>(budget / held_k, simd::kTileRows, kMostBlockRows) / simd::kTileRows;
  m_blocks_ = ceil_div(ceil_div(shape.m, simd::kTileRows), block_tiles);
  const int64_t block_results = shape.n * ceil_div(shape.m, m_blocks_);
  n_blocks_ = spans_panels() ? 1 : std::min(panel_count(), ceil_div(block_results, budget));

  const int64_t useful_tasks =
      parallelism == 1 || spans_panels() ? parallelism : parallelism * kTasksPerThread;
  const int64_t worthwhile_tasks =
      std::max<int64_t>(shape.m, 16) * shape.n / ceil_div(kLeastTaskWork, shape.k);
  const int64_t wanted = std::min(useful_tasks, worthwhile_tasks);
  if (wanted > 1) share_out(wanted, parallelism);
  // Tasks on the same rows share their memos, and let a thread that is ahead help the others.
  if (spans_panels() && parallelism > 1 && wanted >= parallelism)
    n_blocks_ *= std::clamp<int64_t>(panel_count() / n_blocks_ / kernel_.least_panels, 1, kMostSlices);
  lay_out_scratch();
}

template <class T>
GemmShape BasicGemm<T>::k_block(int64_t segments, int64_t run) const {
  const int64_t whole_runs = std::clamp<int64_t>(most_block_k_ / run, 1, segments);
  const int64_t length = ceil_div(run, ceil_div(run, most_block_k_));
  return {max_task_rows(), shape_.n, whole_runs * length, whole_runs};
}

template <class T>
void BasicGemm<T>::lay_out_scratch() {
  if (kernel_.scratch_size == nullptr) return;
  const GemmShape block = k_block(shape_.segments, shape_.run());
  const int64_t k_blocks = ceil_div(shape_.segments, block.segments) * ceil_div(shape_.run(), block.run());
  first_memo_ = kernel_.scratch_size(block);
  memo_size_ = kernel_.memo_size(block);
  scratch_size_ = first_memo_ + k_blocks * memo_size_;
}

// Cuts the blocks further, into about `wanted` tasks.
template <class T>
void BasicGemm<T>::share_out(int64_t wanted, int64_t threads) {
  const int64_t row_tiles = ceil_div(shape_.m, simd::kTileRows);
  const bool busies_all = wanted >= threads;
  if (busies_all && shape_.m >= std::min(shape_.k, shape_.n)) {
    // With rows of its own, a thread reads what it wrote in the node before. That costs it all of B.
    m_blocks_ = std::min(round_up(m_blocks_, threads), row_tiles);
  } else if (busies_all && m_blocks_ == 1 && !spans_panels()) {
    n_blocks_ = std::min(panel_count(), round_up(std::max(wanted, n_blocks_), threads));
    m_blocks_ = quickest_m_blocks(threads);
    return;
  }
  while (task_count() < wanted || (busies_all && task_count() % threads != 0)) {
    const bool can_cut_m = m_blocks_ < row_tiles;
    const bool can_cut_n = n_blocks_ < panel_count() / kernel_.least_panels;
    if (!can_cut_m && !can_cut_n) break;
    // Cutting the longer side repeats the fewest loads.
    const bool m_is_longer = (spans_panels() ? 2 : 1) * shape_.m / m_blocks_ > shape_.n / n_blocks_;
    if (can_cut_m && (m_is_longer || !can_cut_n)) {
      ++m_blocks_;
    } else {
      ++n_blocks_;
    }
  }
}

// Cutting few rows evens out the threads' shares, but each block of them has to fetch B.
template <class T>
int64_t BasicGemm<T>::quickest_m_blocks(int64_t threads) const {
  const auto longest_share = [&](int64_t blocks) {
    const int64_t columns = std::min(shape_.n, ceil_div(blocks * panel_count(), threads) * panel_width_);
    return columns * (ceil_div(shape_.m, blocks) + kRowsPerFetch);
  };
  int64_t best = 1;
  for (int64_t blocks = 2; blocks <= std::min(threads, ceil_div(shape_.m, simd::kTileRows)); ++blocks) {
    if (longest_share(blocks) < longest_share(best)) best = blocks;
  }
  return best;
}

template <class T>
void BasicGemm<T>::pack_panel(const T* b, MatrixStrides strides, int64_t index, T* panel) const {
  const int64_t stride = panel_width();
  const int64_t width = std::min(stride, shape_.n - index * stride);
  b += index * stride * strides.column;
  if (width < stride) std::fill_n(panel, panel_size(), T{});
  if (strides.column == 1 && width * sizeof(T) % kLineBytes == 0) {
    // Copies of a fixed size need no call.
    for (int64_t k = 0; k < shape_.k; ++k) {
      for (int64_t i = 0; i < width; i += kLineBytes / sizeof(T))
        std::memcpy(panel + k * stride + i, b + k * strides.row + i, kLineBytes);
    }
  } else if (strides.column == 1) {
    for (int64_t k = 0; k < shape_.k; ++k) std::copy_n(b + k * strides.row, width, panel + k * stride);
  } else {
    simd::transpose_function<T>()(b, strides.column, panel, stride, width, shape_.k);
  }
}

template <class T>
void BasicGemm<T>::pack(const T* b, MatrixStrides strides, T* packed) const {
  for (int64_t index = 0; index < panel_count(); ++index)
    pack_panel(b, strides, index, packed + index * panel_size());
}

template <class T>
Range BasicGemm<T>::rows_of(int64_t task) const {
  return part_of(shape_.m, m_blocks_, task / n_blocks_, m_blocks_ == 1 ? 1 : simd::kTileRows);
}

template <class T>
void BasicGemm<T>::run(int64_t task, Block block) const {
  const Range rows = rows_of(task);
  const Range columns = part_of(shape_.n, n_blocks_, task % n_blocks_, panel_width());
  const int64_t offset = rows.begin * block.out_stride + columns.begin;
  block.m = rows.size();
  block.n = columns.size();
  block.panel_stride = panel_size();
  const T* packed = block.b;
  const auto panel_at = [&](int64_t column) { return packed + column / panel_width() * block.panel_stride; };
  if (task + 1 < task_count()) block.b_next = panel_at(columns.end < shape_.n ? columns.end : 0);
  block.b = panel_at(columns.begin);
  block.out += offset;
  if (block.addend != nullptr) block.addend += offset;
  if (block.bias != nullptr) block.bias += columns.begin;
  const FlushDenormals flush;
  multiply(block);
}

template <class T>
void BasicGemm<T>::multiply(Block block) const {
  block.panel_width = panel_width_;
  if (memo_size_ > 0) block.memo = block.scratch + first_memo_;
  if (shape_.k <= most_block_k_) return kernel_.multiply(block);

  const GemmShape most = k_block(block.segments, block.k);
  const T* const end_of_panel = block.b + block.segments * block.k * panel_width();
  Block part = block;
  for (int64_t segment = 0; segment < block.segments; segment += most.segments) {
    for (int64_t k = 0; k < block.k; k += most.run()) {
      part.segments = std::min(most.segments, block.segments - segment);
      part.k = std::min(most.run(), block.k - k);
      if (block.a_runs != nullptr) {
        part.a_runs = block.a_runs + segment * block.a_stride;
        part.a_offset = block.a_offset + k;
      } else {
        part.a = block.a + k;
      }
      const T* following = part.b + part.segments * part.k * panel_width();
      const bool is_last = following == end_of_panel;
      part.b_next = is_last ? block.b_next : following;
      part.activation = is_last ? block.activation : simd::BasicActivation<T>{};
      kernel_.multiply(part);
      part.b = following;
      part.bias = nullptr;
      part.addend = block.out;
      part.memo += memo_size_;
    }
  }
}

template class BasicGemm<float>;
template class BasicGemm<double>;

}  // namespace graven::dnn::cpu
