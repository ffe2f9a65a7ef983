#include "dnn/cpu/loops/fold.h"

#include <cstring>

#include "dnn/cpu/loops/box.h"

namespace graven::dnn::cpu {
namespace {

// A smaller matrix does not repay the calls that fold it by itself.
constexpr int64_t kLeastMatrixBytes = 1024;

}  // namespace

const std::byte* Folder::fold(const std::byte* terms, const AxisSplit& split) {
  const auto [outer, extent, inner] = split;
  if (extent == 1) return terms;
  std::byte* const out = buffers_[terms == buffers_[0] ? 1 : 0];
  if (inner == 1 && is_long_row(extent, size_) && reduce_rows_ != nullptr) {
    reduce_rows_({terms, outer, extent, extent, out});
  } else if (outer == 1 || extent * inner * size_ >= kLeastMatrixBytes) {
    for (int64_t i = 0; i < outer; ++i)
      halve(terms + i * extent * inner * size_, extent, inner, out + i * inner * size_);
  } else {
    copy_box({inner, outer, extent, 1}, size_, {terms, {1, extent * inner, inner}},
             {out, {1, inner, outer * inner}});
    halve(out, extent, outer * inner, out);
  }
  return out;
}

// Combines the upper half of the rows with the lower, until one is left. `out` has room for half, and may be
// `terms`.
void Folder::halve(const std::byte* terms, int64_t rows, int64_t columns, std::byte* out) const {
  const int64_t row_bytes = columns * size_;
  for (; rows > 1; rows -= rows / 2, terms = out) {
    const int64_t pairs = rows / 2;
    combine_(terms, terms + (rows - pairs) * row_bytes, terms, out, pairs * columns);
    if (rows % 2 != 0 && terms != out)
      std::memcpy(out + pairs * row_bytes, terms + pairs * row_bytes, row_bytes);
  }
}

}  // namespace graven::dnn::cpu
