#include "dnn/cpu/gemm/gemm.h"

#include <algorithm>

#include "dnn/cpu/processor.h"
#include "dnn/cpu/simd/transpose.h"

namespace graven::dnn::cpu {
namespace {

// Fewer multiply-adds than this are not worth a hand-off to another thread.
constexpr int64_t kLeastTaskWork = 1 << 16;
// Of a row. Less would crowd rows whose stride is a multiple of that into a part of the cache's sets.
constexpr int64_t kMostChunkBytes = 4096;
constexpr int64_t kMostBlockRows = 240;
constexpr int64_t kTasksPerThread = 4;
// Fetching a panel of B takes as long as multiplying it by this many rows.
constexpr int64_t kRowsPerFetch = 12;
// The rowwise product goes through the depth in short chunks of its own.
constexpr int64_t kMostRowwiseDepth = 256;
constexpr int64_t kMostSlices = 16;

}  // namespace

// A task multiplies one chunk of depth at a time. The chunk of A stays in the second-level cache, with the
// block of the result, while panels of B stream through.
template <class T>
BasicGemm<T>::BasicGemm(int64_t rows, int64_t columns, int64_t depth, int parallelism, Product product,
                        int64_t segments)
    : rows_(rows), columns_(columns), depth_(depth), panel_width_(kernels_->panel_width(columns)) {
  const bool is_plain = product == Product::Plain;
  const int64_t budget = cache_sizes().level2 / int64_t{sizeof(T)} / 2;
  chunk_depth_ = ceil_div(depth, ceil_div(depth, kMostChunkBytes / int64_t{sizeof(T)}));
  const int64_t held_depth = is_plain ? chunk_depth_ : std::min(depth, kMostRowwiseDepth);
  const int64_t row_tiles = ceil_div(rows, simd::kTileRows);
  const int64_t block_tiles =
      std::clamp<int64_t>(budget / held_depth, simd::kTileRows, kMostBlockRows) / simd::kTileRows;
  row_blocks_ = ceil_div(row_tiles, block_tiles);
  const int64_t block_rows = ceil_div(rows, row_blocks_);
  // The other products copy or mask the rows of each task, so they have fewer tasks, and wider ones.
  column_blocks_ = is_plain ? std::min(panel_count(), ceil_div(columns * block_rows, budget)) : 1;

  const int64_t wanted =
      std::min<int64_t>(parallelism == 1 ? 1 : parallelism * (is_plain ? kTasksPerThread : 1),
                        std::max<int64_t>(rows, 16) * columns / ceil_div(kLeastTaskWork, depth));
  if (wanted > 1) share_out(wanted, parallelism, product);
  if (is_plain) return;
  rowwise_.emplace(max_task_rows(), segments, depth / segments);
  // Tasks that can share one mask are cheap, and let a thread that is ahead help the others.
  if (parallelism > 1 && wanted >= parallelism)
    column_blocks_ *=
        std::clamp<int64_t>(panel_count() / column_blocks_ / Rowwise::kLeastPanels, 1, kMostSlices);
}

// Cuts the blocks further, into about `wanted` tasks.
template <class T>
void BasicGemm<T>::share_out(int64_t wanted, int64_t threads, Product product) {
  const bool is_plain = product == Product::Plain;
  const int64_t row_tiles = ceil_div(rows_, simd::kTileRows);
  const bool busies_all = wanted >= threads;
  if (busies_all && rows_ >= std::min(depth_, columns_)) {
    // With rows of its own, a thread reads what it wrote in the node before. That costs it all of B.
    row_blocks_ = std::min(round_up(row_blocks_, threads), row_tiles);
  } else if (busies_all && row_blocks_ == 1 && is_plain) {
    column_blocks_ = std::min(panel_count(), round_up(std::max(wanted, column_blocks_), threads));
    row_blocks_ = quickest_row_blocks(threads);
    return;
  }
  // Cutting the longer side repeats the fewest loads.
  while (task_count() < wanted || (busies_all && task_count() % threads != 0)) {
    const bool can_cut_rows = row_blocks_ < row_tiles;
    const bool can_cut_columns =
        column_blocks_ < panel_count() / (product == Product::Rowwise ? Rowwise::kLeastPanels : 1);
    if (!can_cut_rows && !can_cut_columns) break;
    const bool cut_rows = can_cut_rows && (!can_cut_columns || (is_plain ? 1 : 2) * rows_ / row_blocks_ >
                                                                   columns_ / column_blocks_);
    ++(cut_rows ? row_blocks_ : column_blocks_);
  }
}

// Cutting few rows evens out the threads' shares, but each block of them has to fetch B.
template <class T>
int64_t BasicGemm<T>::quickest_row_blocks(int64_t threads) const {
  const auto longest_share = [&](int64_t blocks) {
    const int64_t columns = std::min(columns_, ceil_div(blocks * panel_count(), threads) * panel_width_);
    return columns * (ceil_div(rows_, blocks) + kRowsPerFetch);
  };
  int64_t best = 1;
  for (int64_t blocks = 2; blocks <= std::min(threads, ceil_div(rows_, simd::kTileRows)); ++blocks) {
    if (longest_share(blocks) < longest_share(best)) best = blocks;
  }
  return best;
}

template <class T>
void BasicGemm<T>::pack_panel(const T* b, MatrixStrides strides, int64_t index, T* panel) const {
  const int64_t stride = panel_width();
  const int64_t width = std::min(stride, columns_ - index * stride);
  b += index * stride * strides.column;
  if (width < stride) std::fill_n(panel, panel_size(), T{});
  if (strides.column == 1) {
    for (int64_t k = 0; k < depth_; ++k) std::copy_n(b + k * strides.row, width, panel + k * stride);
  } else {
    simd::transpose_function<T>()(b, strides.column, panel, stride, width, depth_);
  }
}

template <class T>
void BasicGemm<T>::pack(const T* b, MatrixStrides strides, T* packed) const {
  for (int64_t index = 0; index < panel_count(); ++index)
    pack_panel(b, strides, index, packed + index * panel_size());
}

template <class T>
Range BasicGemm<T>::rows_of(int64_t task) const {
  return part_of(rows_, row_blocks_, task / column_blocks_, row_blocks_ == 1 ? 1 : simd::kTileRows);
}

template <class T>
void BasicGemm<T>::run(int64_t task, Block block) const {
  const Range rows = rows_of(task);
  const Range columns = part_of(columns_, column_blocks_, task % column_blocks_, panel_width());
  const int64_t offset = rows.begin * block.out_stride + columns.begin;
  block.m = rows.size();
  block.n = columns.size();
  block.panel_stride = panel_size();
  const T* packed = block.b;
  const auto panel_at = [&](int64_t column) { return packed + column / panel_width() * block.panel_stride; };
  if (task + 1 < task_count()) block.b_next = panel_at(columns.end < columns_ ? columns.end : 0);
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
  if constexpr (std::is_same_v<T, float>) {
    if (rowwise_ && rowwise_->multiply(block)) return;
  }
  if (depth_ <= chunk_depth_) return kernels_->multiply(block);

  // A chunk is several whole segments, or a part of one.
  const int64_t segment_step = std::max<int64_t>(1, chunk_depth_ / block.k);
  const int64_t depth_step = ceil_div(block.k, ceil_div(block.k, chunk_depth_));
  Block chunk = block;
  for (int64_t segment = 0; segment < block.segments; segment += segment_step) {
    for (int64_t k = 0; k < block.k; k += depth_step) {
      chunk.segments = std::min(segment_step, block.segments - segment);
      chunk.k = std::min(depth_step, block.k - k);
      if (block.a_runs != nullptr) {
        chunk.a_runs = block.a_runs + segment * block.a_stride;
        chunk.a_offset = block.a_offset + k;
      } else {
        chunk.a = block.a + k;
      }
      const T* following = chunk.b + chunk.segments * chunk.k * panel_width();
      const bool is_last = following == block.b + block.segments * block.k * panel_width();
      chunk.b_next = is_last ? block.b_next : following;
      chunk.activation = is_last ? block.activation : simd::BasicActivation<T>{};
      kernels_->multiply(chunk);
      chunk.b = following;
      chunk.bias = nullptr;
      chunk.addend = block.out;
    }
  }
}

template class BasicGemm<float>;
template class BasicGemm<double>;

}  // namespace graven::dnn::cpu
