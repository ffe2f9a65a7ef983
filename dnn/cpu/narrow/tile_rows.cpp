#include "dnn/cpu/narrow/tile_rows.h"

#include <algorithm>

#include "dnn/cpu/processor.h"

namespace graven::dnn::cpu {

TileRows::TileRows(const Problem& problem, const simd::Strips& b, const simd::IntegerStripKernels* integers,
                   WorkspaceLayout& workspace)
    : integers_(integers),
      k_(problem.inputs[0].shape.back()),
      m_(problem.inputs[0].count() / k_),
      depth_(b.depth),
      group_size_(b.group_size),
      row_bytes_(integers != nullptr ? depth_ + depth_ / group_size_ * int64_t{sizeof(simd::RoundedGroup)}
                                     : depth_ * int64_t{sizeof(float)}) {
  if (are_copied()) copies_ = workspace.add<std::byte>(m_ * row_bytes_);
}

const std::byte* TileRows::get(const Call& call) const {
  if (!are_copied()) return call.in<std::byte>(0);
  pool_of(call.stream).for_ranges(m_, k_, [&](Range rows, int) {
    const FlushDenormals flush;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const float* from = call.in<float>(0) + row * k_;
      void* to = copies_.in(call) + row * row_bytes_;
      if (integers_ != nullptr) {
        integers_->round(from, k_, group_size_, to);
      } else {
        std::fill_n(std::copy_n(from, k_, static_cast<float*>(to)), depth_ - k_, 0.0F);
      }
    }
  });
  return copies_.in(call);
}

}  // namespace graven::dnn::cpu
