#include "dnn/cpu/simd/reduce.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/simd/reduce.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

// Long sums are added up in pieces of this many terms, which keeps their rounding error small.
constexpr int64_t kPieceTerms = 256;

template <bool kIsMax, int kVectors, class Access>
HWY_INLINE void combine_cells(const CellGrid& grid, int64_t channel, Access access, float scale, float* out) {
  Vector totals[kVectors];
  GRAVEN_UNROLL
  for (Vector& total : totals) total = splat(kIsMax ? -INFINITY : 0);
  for (int64_t row = 0; row < grid.rows; ++row) {
    const float* cell = grid.first + row * grid.row_stride + channel;
    for (int64_t column = 0; column < grid.columns;) {
      Vector pieces[kVectors];
      GRAVEN_UNROLL
      for (Vector& piece : pieces) piece = splat(0);
      for (const int64_t end = std::min(grid.columns, column + kPieceTerms); column < end; ++column) {
        GRAVEN_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const Vector x = access.load(cell + v * kLanes);
          if (kIsMax) totals[v] = maximum(totals[v], x);
          pieces[v] += x;
        }
        cell += grid.column_stride;
      }
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors && !kIsMax; ++v) totals[v] += pieces[v];
    }
  }
  GRAVEN_UNROLL
  for (int v = 0; v < kVectors; ++v) access.store(totals[v] * splat(scale), out + channel + v * kLanes);
}

template <bool kIsMax>
void combine_channels(const CellGrid& grid, float scale, float* out) {
  int64_t done = 0;
  for (; done + 4 * kLanes <= grid.channels; done += 4 * kLanes)
    combine_cells<kIsMax, 4>(grid, done, Whole{}, scale, out);
  for_each_vector(grid.channels - done, [&](int64_t c, auto access) GRAVEN_INLINE_LAMBDA {
    combine_cells<kIsMax, 1>(grid, done + c, access, scale, out);
  });
}

void max_of_cells(const CellGrid& grid, float* out) {
  combine_channels<true>(grid, 1, out);
}

float max_of_row(const float* x, int64_t count) {
  Vector largest = splat(-INFINITY);
  auto any_nan = hn::FirstN(kFloats, 0);
  for_each_vector(count, [&](int64_t i, auto access) GRAVEN_INLINE_LAMBDA {
    const Vector value = access.or_else(access.load(x + i), -INFINITY);
    largest = hn::Max(largest, value);
    any_nan = hn::Or(any_nan, hn::IsNaN(value));
  });
  return hn::AllFalse(kFloats, any_nan) ? hn::GetLane(hn::MaxOfLanes(kFloats, largest)) : NAN;
}

// The sum of term(offset, access) over a row.
template <class Term>
HWY_INLINE float sum_of_terms(int64_t count, Term term) {
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += kPieceTerms * kLanes) {
    Vector piece = splat(0);
    for_each_vector(std::min(count - begin, kPieceTerms * kLanes),
                    [&](int64_t i, auto access)
                        GRAVEN_INLINE_LAMBDA { piece += access.or_else(term(begin + i, access), 0); });
    total += sum_of_lanes(piece);
  }
  return static_cast<float>(total);
}

float sum_of_row(const float* x, int64_t count) {
  return sum_of_terms(count, [&](int64_t i, auto access) GRAVEN_INLINE_LAMBDA { return access.load(x + i); });
}

void softmax(const float* x, float* y, int64_t count, bool log) {
  const Vector largest = splat(max_of_row(x, count));
  const float sum = sum_of_terms(count, [&](int64_t i, auto access) GRAVEN_INLINE_LAMBDA {
    const Vector shifted = access.load(x + i) - largest;
    const Vector power = saturating_exp(shifted);
    access.store(log ? shifted : power, y + i);
    return power;
  });
  const Vector scale = splat(log ? 1 : 1 / sum);
  const Vector shift = splat(log ? -std::log(sum) : 0);
  for_each_vector(count, [&](int64_t i, auto access) GRAVEN_INLINE_LAMBDA {
    access.store(hn::MulAdd(access.load(y + i), scale, shift), y + i);
  });
}

}  // namespace

const ReduceKernels* find_reduce_kernels() {
  static constexpr ReduceKernels kKernels{max_of_cells, combine_channels<false>, max_of_row, sum_of_row,
                                          softmax};
  return &kKernels;
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_reduce_kernels);

const ReduceKernels& reduce_kernels() {
  return *HWY_DYNAMIC_DISPATCH(find_reduce_kernels)();
}

}  // namespace graven::dnn::cpu::simd
#endif
