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

template <int kVectors, class Access>
HWY_INLINE void add_up_pixels(const PixelGrid& grid, int64_t channel, Access access, float scale,
                              float* out) {
  Vector totals[kVectors];
  GRAVEN_UNROLL
  for (Vector& total : totals) total = splat(0);
  for (int64_t row = 0; row < grid.rows; ++row) {
    const float* pixel = grid.first + row * grid.row_stride + channel;
    for (int64_t column = 0; column < grid.columns;) {
      Vector pieces[kVectors];
      GRAVEN_UNROLL
      for (Vector& piece : pieces) piece = splat(0);
      for (const int64_t end = std::min(grid.columns, column + kPieceTerms); column < end; ++column) {
        GRAVEN_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          pieces[v] += access.load(pixel + v * kLanes);
        }
        pixel += grid.column_stride;
      }
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) totals[v] += pieces[v];
    }
  }
  GRAVEN_UNROLL
  for (int v = 0; v < kVectors; ++v) access.store(totals[v] * splat(scale), out + channel + v * kLanes);
}

void sum_of_pixels(const PixelGrid& grid, float scale, float* out) {
  int64_t done = 0;
  for (; done + 4 * kLanes <= grid.channels; done += 4 * kLanes)
    add_up_pixels<4>(grid, done, Whole{}, scale, out);
  for_each_vector(grid.channels - done, [&](int64_t c, auto access) GRAVEN_INLINE_LAMBDA {
    add_up_pixels<1>(grid, done + c, access, scale, out);
  });
}

template <class Term>
HWY_INLINE float sum_of_terms(int64_t count, Term term) {
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += kPieceTerms * kLanes) {
    total += sum_of_lanes(combine_terms(
        std::min(count - begin, kPieceTerms * kLanes), 0,
        [&](int64_t i, auto access) GRAVEN_INLINE_LAMBDA { return term(begin + i, access); },
        [](Vector a, Vector b) GRAVEN_INLINE_LAMBDA { return a + b; }));
  }
  return static_cast<float>(total);
}

HWY_INLINE float sum_of_row(const float* x, int64_t count) {
  return sum_of_terms(count, [&](int64_t i, auto access) GRAVEN_INLINE_LAMBDA { return access.load(x + i); });
}

HWY_INLINE float sum_of_squares(const float* x, int64_t count, float centre) {
  return sum_of_terms(count, [&](int64_t i, auto access) GRAVEN_INLINE_LAMBDA {
    const Vector distance = access.load(x + i) - splat(centre);
    return distance * distance;
  });
}

// Each step waits for the one before, so short rows take them together.
void normalize(const NormalizedRows& all) {
  const auto [x, rows, count, centres, epsilon, gamma, beta, y, means, scales] = all;
  const auto size = static_cast<float>(count);
  for (int64_t row = 0; row < rows; ++row)
    means[row] = centres ? sum_of_row(x + row * count, count) / size : 0;
  for (int64_t row = 0; row < rows; ++row) scales[row] = sum_of_squares(x + row * count, count, means[row]);
  map_vectors(rows, scales, [&](int64_t i, auto access) GRAVEN_INLINE_LAMBDA {
    return splat(1) / hn::Sqrt(access.load(scales + i) / splat(size) + splat(epsilon));
  });
  for (int64_t row = 0; row < rows; ++row) {
    const Vector mean = splat(means[row]), scale = splat(scales[row]);
    for_each_vector(count, [&](int64_t i, auto access) GRAVEN_INLINE_LAMBDA {
      const Vector normal = (access.load(x + row * count + i) - mean) * scale;
      access.store(
          gamma != nullptr ? hn::MulAdd(normal, access.load(gamma + i), access.load(beta + i)) : normal,
          y + row * count + i);
    });
  }
}

float logits_and_max(const float* x, int64_t count, float scale, const float* bias, int64_t bias_stride,
                     float masking_bias, float* y) {
  const bool per_key = bias != nullptr && bias_stride != 0;
  const Vector shared = splat(bias != nullptr ? *bias : 0);
  return hn::GetLane(largest_term(count, [&](int64_t i, auto access) GRAVEN_INLINE_LAMBDA {
    const Vector shift = per_key ? access.load(bias + i) : shared;
    const Vector biased = hn::MulAdd(access.load(x + i), splat(scale), shift);
    const Vector logit = hn::IfThenElse(shift <= splat(masking_bias), shift, biased);
    access.store(logit, y + i);
    return logit;
  }));
}

// A NaN among the terms reaches every result through the sum.
float exponentials(const float* x, int64_t count, float largest, bool log, float* y) {
  return sum_of_terms(count, [&](int64_t i, auto access) GRAVEN_INLINE_LAMBDA {
    const Vector shifted = access.load(x + i) - splat(largest);
    const Vector power = saturating_exp(shifted);
    access.store(log ? shifted : power, y + i);
    return power;
  });
}

void rescale(float* y, int64_t count, float factor, float shift) {
  map_vectors(count, y, [&](int64_t i, auto access) GRAVEN_INLINE_LAMBDA {
    return hn::MulAdd(access.load(y + i), splat(factor), splat(shift));
  });
}

float largest(const float* x, int64_t count) {
  return hn::GetLane(
      largest_term(count, [&](int64_t i, auto access) GRAVEN_INLINE_LAMBDA { return access.load(x + i); }));
}

}  // namespace

const ReduceKernels* find_reduce_kernels() {
  static constexpr ReduceKernels kKernels{sum_of_pixels, sum_of_row, normalize, logits_and_max,
                                          exponentials,  rescale,    largest};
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
