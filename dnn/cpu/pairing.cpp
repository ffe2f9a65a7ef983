#include "dnn/cpu/pairing.h"

#include <algorithm>
#include <utility>

#include "base/shape.h"
#include "dnn/cpu/processor.h"

namespace graven::dnn::cpu {
namespace {

// Columns that are finished together, so that their activation finds them in the cache.
constexpr int64_t kSweepColumns = 64;

// Pairing acts like noise of about 1e-6 of a typical weight on every weight. Trained ones do not mind.
// Weights that were designed do: their zeros select, their one sign keeps a sum positive, their whole numbers
// are looked up.
bool look_trained(const Tensor& weights) {
  constexpr int64_t kRuns = 509;
  constexpr int64_t kRun = 16;
  const auto* all = reinterpret_cast<const float*>(weights.data());
  const int64_t count = weights.count();
  std::vector<float> sample;
  for (int64_t first = 0; first < count;
       first += std::max(kRun, count / kRuns) | (count > kRuns * kRun ? 1 : 0))
    sample.insert(sample.end(), all + first, all + std::min(first + kRun, count));
  double total = 0;
  for (const float value : sample) total += std::abs(value);
  const double negligible = 1e-6 * total / static_cast<double>(sample.size());
  const auto share = [&](auto predicate) {
    return static_cast<double>(std::ranges::count_if(sample, predicate)) / static_cast<double>(sample.size());
  };
  return share([&](float value) { return !(std::abs(value) > negligible); }) < 0.001 &&
         std::abs(share([](float value) { return value < 0; }) - 0.5) < 0.35 &&
         share([](float value) { return std::abs(value) < 0x1p24F && value == std::trunc(value); }) < 0.1;
}

}  // namespace

bool Pairing::supports(const Tensor& weights, int64_t run) {
  return simd::pairing_kernels() != nullptr && run % simd::kPairedStep == 0 && weights &&
         look_trained(weights);
}

bool Pairing::pays(int64_t columns, int64_t depth, int threads) {
  const simd::PairingKernels& kernels = *simd::pairing_kernels();
  // Threads wait for their slowest, and on a shared core the short tiles of AVX2 are slower at pairs.
  if (!has_separate_adders() || (threads > 1 && kernels.tile_rows < simd::kTileRows)) return false;
  // In multiply-adds of one row: what a thread saves, against copying the row and scaling its results.
  const int64_t own = columns / threads;
  return own * depth / 7 > kernels.panel_width * (12 * depth + 5 * own) / 16 + 500;
}

Pairing::Pairing(int64_t rows, int64_t columns, int64_t depth)
    : held_rows_(round_up(rows, kernels_->tile_rows)),
      depth_(depth),
      chunks_(ceil_div(depth, simd::kMostPairedDepth)),
      chunk_depth_(round_up(ceil_div(depth, chunks_), simd::kPairedPeriod)),
      panels_(ceil_div(columns, kernels_->panel_width)),
      copy_size_(held_rows_ / kernels_->tile_rows *
                 simd::paired_tile_size(kernels_->tile_rows, chunk_depth_)) {
  const int64_t budget = cache_sizes().level2 / int64_t{sizeof(float)} / 2;
  at_once_ = ceil_div(chunks_, ceil_div(chunks_, std::max<int64_t>(1, budget / copy_size_)));
}

int64_t Pairing::packed_size() const {
  return panels_ * panel_size() + round_up(depth_, kernels_->panel_width);
}

void Pairing::balance(float* packed, int64_t chunk) const {
  const Range rows{start_of(chunk), start_of(chunk + 1)};
  kernels_->balance_panels(packed + rows.begin * kernels_->panel_width, rows.size(), panels_, panel_size(),
                           packed + (depth_ + chunk * simd::kNoteCount) * kernels_->panel_width,
                           packed + panels_ * panel_size() + rows.begin);
}

void Pairing::multiply(const simd::GemmBlock& block, const float* packed) const {
  for (int64_t first = 0; first < block.rows; first += held_rows_) {
    simd::GemmBlock turn = block;
    turn.rows = std::min(held_rows_, block.rows - first);
    if (block.a_runs != nullptr) {
      turn.a_runs += first;
    } else {
      turn.a += first * block.a_stride;
    }
    turn.repeats_a = block.repeats_a && block.rows <= held_rows_ && copies_whole_rows();
    turn.out += first * block.out_stride;
    if (block.addend != nullptr) turn.addend += first * block.out_stride;
    multiply_held_rows(turn, packed);
  }
}

// As many chunks of A as stay in the second-level cache are copied, and each panel then goes through them
// all.
void Pairing::multiply_held_rows(const simd::GemmBlock& block, const float* packed) const {
  const int64_t width = kernels_->panel_width;
  for (int64_t first = 0; first < chunks_; first += at_once_) {
    const Range chunks{first, std::min(chunks_, first + at_once_)};
    for (int64_t index = chunks.begin; index < chunks.end && !block.repeats_a; ++index) {
      kernels_->copy_rows(block, start_of(index), start_of(index + 1), packed + panels_ * panel_size(),
                          block.scratch + (index - first) * copy_size_);
    }
    const bool is_last = chunks.end == chunks_;
    simd::GemmBlock unfinished{.rows = block.rows,
                               .columns = 0,
                               .out = block.out,
                               .out_stride = block.out_stride,
                               .activation = block.activation};
    const float* panel = block.b;
    for (int64_t column = 0; column < block.columns; column += width, panel += block.panel_stride) {
      const bool has_next = column + width < block.columns;
      const float* next = has_next   ? panel + block.panel_stride + start_of(first) * width
                          : !is_last ? block.b + start_of(chunks.end) * width
                                     : block.b_next;
      multiply_panel(block, column, panel, chunks, next != nullptr ? next : panel);
      unfinished.columns += std::min(width, block.columns - column);
      if (!is_last || (has_next && unfinished.columns < kSweepColumns)) continue;
      unfinished.finish();
      unfinished.out += std::exchange(unfinished.columns, 0);
    }
  }
}

void Pairing::multiply_panel(const simd::GemmBlock& block, int64_t column, const float* panel, Range chunks,
                             const float* next) const {
  const int64_t width = kernels_->panel_width;
  for (int64_t index = chunks.begin; index < chunks.end; ++index) {
    const float* addend = index == 0 ? block.addend : block.out;
    const float* notes = panel + (depth_ + index * simd::kNoteCount) * width;
    __builtin_prefetch(notes + block.panel_stride, 0, 2);
    __builtin_prefetch(notes + block.panel_stride + width, 0, 2);
    kernels_->multiply_panel({.rows = block.rows,
                              .columns = std::min(width, block.columns - column),
                              .a = block.scratch + (index - chunks.begin) * copy_size_,
                              .depth = start_of(index + 1) - start_of(index),
                              .b = panel + start_of(index) * width,
                              .b_next = index + 1 < chunks.end ? panel + start_of(index + 1) * width : next,
                              .out = block.out + column,
                              .out_stride = block.out_stride,
                              .bias = index == 0 && block.bias != nullptr ? block.bias + column : nullptr,
                              .addend = addend != nullptr ? addend + column : nullptr,
                              .activation = index + 1 == chunks_ ? block.activation : simd::Activation()},
                             notes);
  }
}

}  // namespace graven::dnn::cpu
