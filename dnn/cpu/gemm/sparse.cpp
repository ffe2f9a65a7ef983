#include "dnn/cpu/gemm/sparse.h"

#include "base/shape.h"
#include "dnn/cpu/processor.h"
#include "dnn/cpu/thread_pool.h"

namespace graven::dnn::cpu {
namespace {

// Up to this many rows wait for B, whatever they skip.
constexpr int64_t kMostThinRows = 2;
// Fewer do not repay bringing B into the first-level cache.
constexpr int64_t kLeastSkippingRows = 16;
constexpr int64_t kLeastColumns = 64, kLeastRun = 48;
// The share of terms that are not zero at which a plain product is as fast.
constexpr double kMostDensity = 0.68;

}  // namespace

Rowwise::Rowwise(int64_t rows, int64_t segments, int64_t run)
    : rows_(rows),
      run_(run),
      chunks_per_run_(ceil_div(run, simd::kMostMaskedTerms)),
      chunks_(segments * chunks_per_run_) {}

bool Rowwise::pays(int64_t columns, bool rectified) const {
  return loads_keep_up() && columns >= kLeastColumns && run_ >= kLeastRun &&
         (is_thin() || (rectified && rows_ >= kLeastSkippingRows));
}

// The sums of a pass, the terms of each row and chunk, and one more entry: its mask says whether they have
// enough zeros.
int64_t Rowwise::scratch_size() const {
  return rows_ * kernels_->most_columns +
         (rows_ * chunks_ + 1) * int64_t{sizeof(simd::MaskedTerms) / sizeof(float)};
}

bool Rowwise::is_thin() const {
  return rows_ <= kMostThinRows;
}

simd::Terms Rowwise::terms_of(int64_t chunk) const {
  constexpr int64_t kLanes = 8;
  const Range part = part_of(run_, chunks_per_run_, chunk % chunks_per_run_, kLanes);
  return {chunk / chunks_per_run_, part.begin, part.size()};
}

bool Rowwise::mask_zeros(const simd::GemmBlock& block, simd::MaskedTerms* rows) const {
  // It gives up as soon as an eighth of the block shows that it would lose.
  int64_t kept = 0, seen = 0;
  for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
    const simd::Terms terms = terms_of(chunk);
    kept += kernels_->mask_terms(block, terms, rows + chunk * block.m);
    seen += block.m * terms.count;
    if (!is_thin() && 8 * (chunk + 1) >= chunks_ &&
        static_cast<double>(kept) > kMostDensity * static_cast<double>(seen))
      return false;
  }
  return true;
}

bool Rowwise::multiply(const simd::GemmBlock& block) const {
  auto* rows = reinterpret_cast<simd::MaskedTerms*>(block.scratch + rows_ * kernels_->most_columns);
  // The kernel fetches the values of the entry after a row, so this one needs an address too.
  simd::MaskedTerms& verdict = rows[block.m * chunks_];
  if (!block.repeats_a) verdict = {block.scratch, mask_zeros(block, rows) ? 1U : 0U};
  if (verdict.mask == 0) return false;
  const auto panel_at = [&](int64_t column) {
    return column < block.n ? block.b + column / block.panel_width * block.panel_stride : block.b_next;
  };
  const int64_t parts = ceil_div(block.n, kernels_->most_columns);
  for (int64_t part = 0; part < parts; ++part) {
    const Range columns = part_of(block.n, parts, part, block.panel_width);
    multiply_columns(block,
                     {.m = rows,
                      .skips_zeros = !is_thin(),
                      .column = columns.begin,
                      .n = columns.size(),
                      .b = panel_at(columns.begin),
                      .sums = block.scratch},
                     panel_at(columns.end));
  }
  block.finish();
  return true;
}

void Rowwise::multiply_columns(const simd::GemmBlock& block, simd::RowwisePass pass,
                               const float* next) const {
  for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
    pass.terms = terms_of(chunk).count;
    pass.is_first = chunk == 0;
    pass.is_last = chunk + 1 == chunks_;
    const float* following = pass.b + pass.terms * block.panel_width;
    // A thin block is fastest if the processor fetches for it unasked.
    if (pass.skips_zeros) pass.b_next = pass.is_last ? next : following;
    kernels_->multiply(block, pass);
    pass.b = following;
    pass.m += block.m;
  }
}

}  // namespace graven::dnn::cpu
