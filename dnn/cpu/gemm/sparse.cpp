#include "dnn/cpu/gemm/sparse.h"
#include <algorithm>
#include <chrono>
#include <vector>
#include "base/fork_guard.h"
#include "base/hash.h"
#include "base/shape.h"
#include "dnn/cpu/thread_pool.h"

namespace graven::dnn::cpu {
namespace {

// The share of terms that are not zero at which the tiles are as fast.
constexpr double kMostDensity = 0.68;

// A pass takes as many terms of each row as a mask has bits.
struct Passes {
  Passes(int64_t segments, int64_t run_length)
      : run(run_length), per_run(ceil_div(run, simd::kMostMaskedTerms)), count(segments * per_run) {}

  simd::Terms terms_of(int64_t pass) const {
    constexpr int64_t kLanes = 8;
    const Range part = part_of(run, per_run, pass % per_run, kLanes);
    return {pass / per_run, part.begin, part.size()};
  }

  int64_t run, per_run, count;
};

// False as soon as an eighth of the block shows that it has too few zeros.
bool mask_zeros(const simd::SparseKernels& kernels, const simd::GemmBlock& block, const Passes& passes,
                simd::MaskedTerms* rows) {
  int64_t kept = 0;
  int64_t seen = 0;
  for (int64_t pass = 0; pass < passes.count; ++pass) {
    const simd::Terms terms = passes.terms_of(pass);
    kept += kernels.mask_terms(block, terms, rows + pass * block.m);
    seen += block.m * terms.count;
    const bool has_seen_enough = 8 * (pass + 1) >= passes.count;
    if (has_seen_enough && static_cast<double>(kept) > kMostDensity * static_cast<double>(seen)) return false;
  }
  return true;
}

// `next` is the part of B that will be needed after these columns.
void multiply_columns(const simd::SparseKernels& kernels, const simd::GemmBlock& block, const Passes& passes,
                      simd::SparsePass pass, const float* next) {
  for (int64_t index = 0; index < passes.count; ++index) {
    pass.terms = passes.terms_of(index).count;
    pass.is_first = index == 0;
    pass.is_last = index + 1 == passes.count;
    const float* following = pass.b + pass.terms * block.panel_width;
    pass.b_next = pass.is_last ? next : following;
    kernels.multiply(block, pass);
    pass.b = following;
    pass.rows += block.m;
  }
}

double measure_sparse_against_tiles() {
  constexpr GemmShape kShape{24, 96, 128};
  constexpr int kTurns = 8;
  std::vector<float> a(kShape.m * kShape.k);
  for (size_t i = 0; i < a.size(); ++i)
    a[i] = static_cast<float>(hash_combine(1, hash_combine(0, i)) >> 20 & 1);
  const std::vector<float> b(kShape.k * kShape.n, 1);
  std::vector<float> out(kShape.m * kShape.n);
  std::vector<float> scratch(sparse_scratch_size(kShape));
  std::vector<float> memo(sparse_memo_size(kShape));
  const int64_t panel_width = simd::gemm_kernels().panel_width(kShape.n);
  const simd::GemmBlock block{.m = kShape.m,
                              .n = kShape.n,
                              .a = a.data(),
                              .a_stride = kShape.k,
                              .k = kShape.k,
                              .b = b.data(),
                              .panel_stride = kShape.k * panel_width,
                              .panel_width = panel_width,
                              .out = out.data(),
                              .out_stride = kShape.n,
                              .scratch = scratch.data(),
                              .memo = memo.data()};
  const auto seconds_of = [&](auto multiply) {
    const auto start = std::chrono::steady_clock::now();
    multiply(block);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  double sparse = INFINITY;
  double tiles = INFINITY;
  for (int turn = 0; turn < kTurns; ++turn) {
    sparse = std::min(sparse, seconds_of(multiply_sparse));
    tiles = std::min(tiles, seconds_of(simd::gemm_kernels().multiply));
  }
  return sparse / tiles;
}

}  // namespace

bool has_sparse_gemm() {
  return simd::sparse_kernels() != nullptr;
}

double time_sparse_against_tiles() {
  if (!has_sparse_gemm()) return INFINITY;
  const ForkGuard guard;
  static const double ratio = measure_sparse_against_tiles();
  return ratio;
}

// The sums between passes.
int64_t sparse_scratch_size(const GemmShape& block) {
  return block.m * simd::sparse_kernels()->most_columns;
}

// The terms of each row and pass, and one more entry, whose mask says whether they have enough zeros.
int64_t sparse_memo_size(const GemmShape& block) {
  constexpr int64_t kEntryFloats = sizeof(simd::MaskedTerms) / sizeof(float);
  return (block.m * Passes(block.segments, block.run()).count + 1) * kEntryFloats;
}

void multiply_sparse(const simd::GemmBlock& block) {
  const simd::SparseKernels& kernels = *simd::sparse_kernels();
  const Passes passes(block.segments, block.k);
  auto* rows = reinterpret_cast<simd::MaskedTerms*>(block.memo);
  // The kernel fetches the values of the entry after a row, so this one needs an address too.
  simd::MaskedTerms& verdict = rows[block.m * passes.count];
  if (!block.repeats_a) verdict = {block.memo, mask_zeros(kernels, block, passes, rows) ? 1U : 0U};
  if (verdict.mask == 0) return simd::gemm_kernels().multiply(block);

  const auto panel_at = [&](int64_t column) {
    return column < block.n ? block.b + column / block.panel_width * block.panel_stride : block.b_next;
  };
  const int64_t parts = ceil_div(block.n, kernels.most_columns);
  for (int64_t part = 0; part < parts; ++part) {
    const Range columns = part_of(block.n, parts, part, block.panel_width);
    const simd::SparsePass pass{.rows = rows,
                                .column = columns.begin,
                                .columns = columns.size(),
                                .b = panel_at(columns.begin),
                                .sums = block.scratch};
    multiply_columns(kernels, block, passes, pass, panel_at(columns.end));
  }
  block.finish();
}

}  // namespace graven::dnn::cpu
