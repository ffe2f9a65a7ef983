#include "dnn/cpu/simd/winograd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

// The one-dimensional transforms of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
template <int kM, int kTaps = 3>
struct Transforms;

template <>
struct Transforms<2> {
  static HWY_INLINE void filter(const Vector (&g)[3], Vector (&u)[4]) {
    u[0] = g[0];
    u[1] = (g[0] + g[2] + g[1]) * splat(0.5F);
    u[2] = (g[0] + g[2] - g[1]) * splat(0.5F);
    u[3] = g[2];
  }
  static HWY_INLINE void input(const Vector (&d)[4], Vector (&v)[4]) {
    v[0] = d[0] - d[2];
    v[1] = d[1] + d[2];
    v[2] = d[2] - d[1];
    v[3] = d[1] - d[3];
  }
  static HWY_INLINE void output(const Vector (&m)[4], Vector (&y)[2]) {
    y[0] = m[0] + m[1] + m[2];
    y[1] = m[1] - m[2] - m[3];
  }
};

// By the same construction, at the points 0, 1, -1, 2 and infinity.
template <>
struct Transforms<3> {
  static HWY_INLINE void filter(const Vector (&g)[3], Vector (&u)[5]) {
    u[0] = g[0] * splat(0.5F);
    u[1] = (g[0] + g[2] + g[1]) * splat(-0.5F);
    u[2] = (g[0] + g[2] - g[1]) * splat(-1.0F / 6);
    u[3] = hn::MulAdd(hn::MulAdd(g[2], splat(2), g[1]), splat(2), g[0]) * splat(1.0F / 6);
    u[4] = g[2];
  }
  static HWY_INLINE void input(const Vector (&d)[5], Vector (&v)[5]) {
    v[3] = d[3] - d[1];
    v[0] = hn::MulAdd(d[0] - d[2], splat(2), v[3]);
    v[1] = v[3] - (d[1] + d[2]);
    v[2] = hn::MulAdd(d[1] - d[2], splat(3), v[3]);
    v[4] = hn::NegMulAdd(v[3], splat(2), d[4] - d[2]);
  }
  static HWY_INLINE void output(const Vector (&m)[5], Vector (&y)[3]) {
    const Vector sum = m[1] + m[2];
    y[0] = m[0] + sum + m[3];
    y[1] = hn::MulAdd(m[3], splat(2), m[1] - m[2]);
    y[2] = hn::MulAdd(m[3], splat(4), sum) + m[4];
  }
};

template <>
struct Transforms<4> {
  static HWY_INLINE void filter(const Vector (&g)[3], Vector (&u)[6]) {
    const Vector even = hn::MulAdd(g[2], splat(4), g[0]);
    u[0] = g[0] * splat(0.25F);
    u[1] = (g[0] + g[2] + g[1]) * splat(-1.0F / 6);
    u[2] = (g[0] + g[2] - g[1]) * splat(-1.0F / 6);
    u[3] = hn::MulAdd(g[1], splat(2), even) * splat(1.0F / 24);
    u[4] = hn::NegMulAdd(g[1], splat(2), even) * splat(1.0F / 24);
    u[5] = g[2];
  }
  static HWY_INLINE void input(const Vector (&d)[6], Vector (&v)[6]) {
    const Vector even_far = hn::NegMulAdd(d[2], splat(4), d[4]);
    const Vector odd_far = hn::NegMulAdd(d[1], splat(4), d[3]);
    const Vector even_near = d[4] - d[2];
    const Vector odd_near = d[3] - d[1];
    v[0] = hn::MulAdd(d[0] - d[2], splat(4), even_near);
    v[1] = even_far + odd_far;
    v[2] = even_far - odd_far;
    v[3] = hn::MulAdd(odd_near, splat(2), even_near);
    v[4] = hn::NegMulAdd(odd_near, splat(2), even_near);
    v[5] = hn::NegMulAdd(odd_near, splat(4), d[5] - d[3]);
  }
  static HWY_INLINE void output(const Vector (&m)[6], Vector (&y)[4]) {
    const Vector near_sum = m[1] + m[2];
    const Vector near_difference = m[1] - m[2];
    const Vector far_sum = m[3] + m[4];
    const Vector far_difference = m[3] - m[4];
    y[0] = m[0] + near_sum + far_sum;
    y[1] = hn::MulAdd(far_difference, splat(2), near_difference);
    y[2] = hn::MulAdd(far_sum, splat(4), near_sum);
    y[3] = hn::MulAdd(far_difference, splat(8), near_difference) + m[5];
  }
};

// At the same six points as the one above.
template <>
struct Transforms<3, 4> {
  static HWY_INLINE void filter(const Vector (&g)[4], Vector (&u)[6]) {
    const Vector even = hn::MulAdd(g[2], splat(4), g[0]);
    const Vector odd = hn::MulAdd(g[3], splat(4), g[1]);
    u[0] = g[0] * splat(0.25F);
    u[1] = (g[0] + g[2] + (g[1] + g[3])) * splat(-1.0F / 6);
    u[2] = (g[0] + g[2] - (g[1] + g[3])) * splat(-1.0F / 6);
    u[3] = hn::MulAdd(odd, splat(2), even) * splat(1.0F / 24);
    u[4] = hn::NegMulAdd(odd, splat(2), even) * splat(1.0F / 24);
    u[5] = g[3];
  }
  static HWY_INLINE void input(const Vector (&d)[6], Vector (&v)[6]) { Transforms<4>::input(d, v); }
  static HWY_INLINE void output(const Vector (&m)[6], Vector (&y)[3]) {
    Vector longer[4];
    Transforms<4>::output(m, longer);
    y[0] = longer[0];
    y[1] = longer[1];
    y[2] = longer[2] + m[5];
  }
};

// Applies a transform down the columns and then along the rows. Cells are numbered row by row.
template <int kIn, int kOut, void (*kTransform)(const Vector (&)[kIn], Vector (&)[kOut]), class Load,
          class Store>
HWY_INLINE void transform_2d(Load load, Store store) {
  Vector halfway[kOut][kIn];
  GRAVEN_UNROLL
  for (int x = 0; x < kIn; ++x) {
    Vector column[kIn];
    Vector result[kOut];
    GRAVEN_UNROLL
    for (int y = 0; y < kIn; ++y) column[y] = load(y * kIn + x);
    kTransform(column, result);
    GRAVEN_UNROLL
    for (int y = 0; y < kOut; ++y) halfway[y][x] = result[y];
  }
  GRAVEN_UNROLL
  for (int y = 0; y < kOut; ++y) {
    Vector result[kOut];
    kTransform(halfway[y], result);
    GRAVEN_UNROLL
    for (int x = 0; x < kOut; ++x) store(y * kOut + x, result[x]);
  }
}

template <int kM, int kTaps>
void transform_filter(const float* taps, int64_t count, float* points, int64_t point_stride) {
  for (int64_t i = 0; i < count; i += kLanes) {
    transform_2d<kTaps, kM + kTaps - 1, Transforms<kM, kTaps>::filter>(
        [&](int tap) GRAVEN_INLINE_LAMBDA { return hn::LoadU(kFloats, taps + tap * count + i); },
        [&](int point, Vector x)
            GRAVEN_INLINE_LAMBDA { hn::StoreU(x, kFloats, points + point * point_stride + i); });
  }
}

template <int kM, int kTaps>
void transform_input(const float* const* cells, int64_t channels, float* points, int64_t point_stride) {
  for_each_vector(channels, [&](int64_t c, auto access) GRAVEN_INLINE_LAMBDA {
    float* point = points + c;
    transform_2d<kM + kTaps - 1, kM + kTaps - 1, Transforms<kM, kTaps>::input>(
        [&](int cell) GRAVEN_INLINE_LAMBDA { return access.load(cells[cell] + c); },
        [&](int, Vector x) GRAVEN_INLINE_LAMBDA {
          access.store(x, point);
          point += point_stride;
        });
  });
}

template <int kM, int kTaps>
void transform_output(const float* points, int64_t point_stride, int64_t channels, const int64_t* cells,
                      const float* bias, const float* addend, const Activation& activation, float* out) {
  const Vector low = splat(activation.low);
  const Vector high = splat(activation.high);
  for_each_vector(channels, [&](int64_t c, auto access) GRAVEN_INLINE_LAMBDA {
    const Vector shift = bias != nullptr ? access.load(bias + c) : splat(0);
    transform_2d<kM + kTaps - 1, kM, Transforms<kM, kTaps>::output>(
        [&](int point) GRAVEN_INLINE_LAMBDA { return access.load(points + point * point_stride + c); },
        [&](int cell, Vector x) GRAVEN_INLINE_LAMBDA {
          if (cells[cell] < 0) return;
          if (addend != nullptr) x += access.load(addend + cells[cell] + c);
          access.store(clamp(x + shift, low, high), out + cells[cell] + c);
        });
  });
  for (int cell = 0; activation.function != nullptr && cell < kM * kM; ++cell) {
    if (cells[cell] >= 0) activation.finish(out + cells[cell], channels);
  }
}

template <int kM, int kTaps>
constexpr WinogradKernels kKernels{transform_filter<kM, kTaps>, transform_input<kM, kTaps>,
                                   transform_output<kM, kTaps>};

}  // namespace

const WinogradKernels* find_winograd_kernels(int m, int taps) {
  if (taps == 4) return &kKernels<3, 4>;
  return m == 2 ? &kKernels<2, 3> : m == 3 ? &kKernels<3, 3> : &kKernels<4, 3>;
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_winograd_kernels);

const WinogradKernels& winograd_kernels(int m, int taps) {
  return *HWY_DYNAMIC_DISPATCH(find_winograd_kernels)(m, taps);
}

}  // namespace graven::dnn::cpu::simd
#endif
