#include "dnn/cpu/conv/winograd_simd.h"

#include <algorithm>
#include <span>
#include <utility>

#include "dnn/math/winograd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/conv/winograd_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

// The construction is in Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks". A filter is a
// polynomial, which a method evaluates at these places, and last at infinity. With 5 or 6 points, places on
// both sides of 1 give as little as half the rounding error of whole numbers.
constexpr float kOuter = 1.5F, kInner = 0.625F;
constexpr float place_of(int index, int points) {
  constexpr float kPowersOfTwo[] = {0, 1, -1, 2, -2, 0.5F, -0.5F};
  constexpr float kAroundOne[] = {0, kOuter, -kOuter, kInner, -kInner};
  return points == 5 || points == 6 ? kAroundOne[index] : kPowersOfTwo[index];
}

// What interpolation divides a place's product by. The input transforms change the sign at 0 to suit.
constexpr float divisor_of(int index, int points) {
  float product = 1;
  for (int other = 0; other < points - 1; ++other) {
    if (other != index) product *= place_of(index, points) - place_of(other, points);
  }
  return index == 0 && product < 0 ? -product : product;
}

HWY_INLINE Vector plus_times(Vector sum, Vector x, float factor) {
  if (factor == 1 || factor == -1) return factor > 0 ? sum + x : sum - x;
  // Opposite factors share a register.
  return factor > 0 ? hn::MulAdd(x, splat(factor), sum) : hn::NegMulAdd(x, splat(-factor), sum);
}

struct FilterTransform {
  template <int kTaps, int kPoints>
  static HWY_INLINE void apply(const Vector (&g)[kTaps], Vector (&u)[kPoints]) {
    // Every other coefficient, so that opposite places share the work.
    const auto half = [&](int first, float square) GRAVEN_INLINE_LAMBDA {
      const int last = first + (kTaps - 1 - first) / 2 * 2;
      Vector sum = g[last];
      GRAVEN_UNROLL
      for (int tap = last - 2; tap >= 0; tap -= 2) sum = plus_times(g[tap], sum, square);
      return sum;
    };
    GRAVEN_UNROLL
    for (int i = 0; i < kPoints - 1; ++i) {
      const float x = place_of(i, kPoints);
      u[i] =
          (i == 0 ? g[0] : plus_times(half(0, x * x), half(1, x * x), x)) * splat(1 / divisor_of(i, kPoints));
    }
    u[kPoints - 1] = g[kTaps - 1];
  }
};

// The coefficients of each result are those of the polynomial that vanishes at the other places.
struct InputTransform {
  static HWY_INLINE void apply(const Vector (&d)[4], Vector (&v)[4]) {
    v[0] = d[0] - d[2];
    v[1] = d[2] + d[1];
    v[2] = d[2] - d[1];
    v[3] = d[3] - d[1];
  }
  static HWY_INLINE void apply(const Vector (&d)[5], Vector (&v)[5]) {
    v[3] = without(kOuter, d, 1);
    v[0] = plus_times(v[3], without(kOuter, d, 0), -kInner);
    at_opposites(1, plus_times(d[3], d[2], -kInner), plus_times(d[2], d[1], -kInner), v);
    v[4] = plus_times(without(kOuter, d, 2), v[3], -kInner);
  }
  static HWY_INLINE void apply(const Vector (&d)[6], Vector (&v)[6]) {
    v[0] = plus_times(without(kOuter, d, 2), without(kOuter, d, 0), -kInner * kInner);
    at_opposites(1, without(kInner, d, 2), without(kInner, d, 1), v);
    at_opposites(3, without(kOuter, d, 2), without(kOuter, d, 1), v);
    v[5] = plus_times(without(kOuter, d, 3), without(kOuter, d, 1), -kInner * kInner);
  }
  static HWY_INLINE void apply(const Vector (&d)[8], Vector (&v)[8]) {
    const auto half = [&](int first, float low, float middle) GRAVEN_INLINE_LAMBDA {
      return plus_times(plus_times(d[first + 4], d[first + 2], middle), d[first], low);
    };
    v[0] = plus_times(d[0] - d[6], d[4] - d[2], 5.25F);
    at_opposites(1, half(2, 1, -4.25F), half(1, 1, -4.25F), v);
    at_opposites(3, half(2, 0.25F, -1.25F), half(1, 0.25F, -1.25F), v);
    at_opposites(5, half(2, 4, -5), half(1, 4, -5), v);
    v[7] = plus_times(d[7] - d[1], d[3] - d[5], 5.25F);
  }

  // The polynomial x^power (x^2 - place^2).
  static HWY_INLINE Vector without(float place, const Vector* d, int power) {
    return plus_times(d[power + 2], d[power], -place * place);
  }
  template <int kPoints>
  static HWY_INLINE void at_opposites(int index, Vector even, Vector odd, Vector (&v)[kPoints]) {
    v[index] = plus_times(even, odd, place_of(index, kPoints));
    v[index + 1] = plus_times(even, odd, place_of(index + 1, kPoints));
  }
};

// Output i is the sum of the products, each times its place to the power i.
struct OutputTransform {
  template <int kPoints, int kOutputs>
  static HWY_INLINE void apply(const Vector (&m)[kPoints], Vector (&y)[kOutputs]) {
    y[0] = m[0];
    y[kOutputs - 1] = m[kPoints - 1];
    GRAVEN_UNROLL
    for (int index = 1; index < kPoints - 1; index += 2) {
      const bool has_opposite = index + 2 < kPoints;
      const Vector sum = has_opposite ? m[index] + m[index + 1] : m[index];
      const Vector difference = has_opposite ? m[index] - m[index + 1] : m[index];
      float power = 1;
      GRAVEN_UNROLL
      for (int i = 0; i < kOutputs; ++i, power *= place_of(index, kPoints)) {
        const Vector term = i % 2 == 0 ? sum : difference;
        const bool is_first = index == 1 && i > 0 && i < kOutputs - 1;
        y[i] = is_first ? term * splat(power) : plus_times(y[i], term, power);
      }
    }
  }
};

// With two axes, down the columns and then along the rows. Pixels are numbered row by row.
template <class Transform, int kIn, int kOut, int kAxes, class Load, class Store>
HWY_INLINE void transform(Load load, Store store) {
  constexpr int kRows = kAxes == 2 ? kOut : 1;
  Vector halfway[kRows][kIn];
  GRAVEN_UNROLL
  for (int x = 0; x < kIn; ++x) {
    if constexpr (kAxes == 2) {
      Vector column[kIn];
      Vector result[kOut];
      GRAVEN_UNROLL
      for (int y = 0; y < kIn; ++y) column[y] = load(y * kIn + x);
      Transform::apply(column, result);
      GRAVEN_UNROLL
      for (int y = 0; y < kOut; ++y) halfway[y][x] = result[y];
    } else {
      halfway[0][x] = load(x);
    }
  }
  GRAVEN_UNROLL
  for (int y = 0; y < kRows; ++y) {
    Vector result[kOut];
    Transform::apply(halfway[y], result);
    GRAVEN_UNROLL
    for (int x = 0; x < kOut; ++x) store(y * kOut + x, result[x]);
  }
}

template <int kPoints, int kTaps, int kAxes>
void transform_filter(const float* taps, int64_t count, float* points, int64_t point_stride) {
  for (int64_t i = 0; i < count; i += kLanes) {
    float* point = points + i;
    transform<FilterTransform, kTaps, kPoints, kAxes>(
        [&](int tap) GRAVEN_INLINE_LAMBDA { return hn::LoadU(kFloats, taps + tap * count + i); },
        [&](int, Vector x) GRAVEN_INLINE_LAMBDA { hn::StoreU(x, kFloats, step(point, point_stride)); });
  }
}

template <int kPoints, int kAxes>
void transform_input(const float* const* pixels, int64_t channels, float* points, int64_t point_stride,
                     int64_t spread) {
  for_each_vector(channels, [&](int64_t c, auto access) GRAVEN_INLINE_LAMBDA {
    float* point = points + c * spread;
    transform<InputTransform, kPoints, kPoints, kAxes>(
        [&](int pixel) GRAVEN_INLINE_LAMBDA { return access.load(pixels[pixel] + c); },
        [&](int, Vector x) GRAVEN_INLINE_LAMBDA { hn::StoreU(x, kFloats, step(point, point_stride)); });
  });
}

template <int kPoints, int kOutputs, int kAxes>
void transform_output(const float* points, int64_t point_stride, int64_t channels, const int64_t* pixels,
                      const float* bias, const float* addend, const Activation& activation, float* out) {
  const Vector low = splat(activation.low);
  const Vector high = splat(activation.high);
  for_each_vector(channels, [&](int64_t c, auto access) GRAVEN_INLINE_LAMBDA {
    const Vector shift = bias != nullptr ? access.load(bias + c) : splat(0);
    transform<OutputTransform, kPoints, kOutputs, kAxes>(
        [&](int point) GRAVEN_INLINE_LAMBDA { return access.load(points + point * point_stride + c); },
        [&](int pixel, Vector x) GRAVEN_INLINE_LAMBDA {
          if (pixels[pixel] < 0) return;
          if (addend != nullptr) x += access.load(addend + pixels[pixel] + c);
          access.store(clamp(x + shift, low, high), out + pixels[pixel] + c);
        });
  });
  for (int pixel = 0; activation.function != nullptr && pixel < (kAxes == 2 ? kOutputs : 1) * kOutputs;
       ++pixel) {
    if (pixels[pixel] >= 0) activation.finish(out + pixels[pixel], channels);
  }
}

bool is_all_zero(const WinogradPatch& patch, int pixels) {
  auto is_zero = hn::FirstN(kFloats, kLanes);
  for (int pixel = 0; pixel < pixels; ++pixel) {
    for_each_vector(patch.channels, [&](int64_t c, auto access) GRAVEN_INLINE_LAMBDA {
      is_zero = hn::And(is_zero, access.load(patch.pixels[pixel] + patch.first_channel + c) == splat(0));
    });
  }
  return hn::AllTrue(kFloats, is_zero);
}

// A pixel's energy is the sum of its scaled channels' squares. Each lane sums some channels, and the lanes'
// extremes add up to bounds on the true ones. Gives the sum over all pixels.
template <int kRows, int kPoints>
HWY_INLINE float measure_pixels(const WinogradPatch& patch, const float* all_scales,
                                Vector (&energies)[kRows][kPoints], Vector& largest) {
  const float* scales = all_scales + patch.first_channel;
  Vector total = splat(0);
  for (int y = 0; y < kRows; ++y) {
    const float* pixels[kPoints];
    Vector row[kPoints];
    GRAVEN_UNROLL
    for (int x = 0; x < kPoints; ++x) {
      pixels[x] = patch.pixels[y * kPoints + x] + patch.first_channel;
      row[x] = splat(0);
    }
    for_each_vector(patch.channels, [&](int64_t c, auto access) GRAVEN_INLINE_LAMBDA {
      const Vector scale = access.load(scales + c);
      GRAVEN_UNROLL
      for (int x = 0; x < kPoints; ++x) {
        const Vector scaled = access.load(pixels[x] + c) * scale;
        row[x] = hn::MulAdd(scaled, scaled, row[x]);
      }
    });
    Vector row_largest = row[0], row_total = splat(0);
    GRAVEN_UNROLL
    for (int x = 0; x < kPoints; ++x) {
      energies[y][x] = row[x];
      row_largest = hn::Max(row_largest, row[x]);
      row_total += row[x];
    }
    largest = hn::Max(largest, row_largest);
    total += row_total;
  }
  return sum_of_lanes(total);
}

template <int kPoints, int kAxes>
bool is_accurate(const WinogradPatch& patch) {
  constexpr int kRows = kAxes == 2 ? kPoints : 1;
  Vector energies[kRows][kPoints];
  Vector largest = splat(0);
  const float energy = measure_pixels(patch, patch.scales, energies, largest);
  if (!std::isfinite(energy)) return false;
  if (energy < math::kLeastWinogradEnergy) return is_all_zero(patch, kRows * kPoints);
  if (patch.window_scales != patch.scales) measure_pixels(patch, patch.window_scales, energies, largest);

  Vector weakest = splat(INFINITY);
  for (int64_t top = 0; top < patch.rows; ++top) {
    for (int64_t y = top + 1; kAxes == 2 && y < top + patch.taps; ++y) {
      GRAVEN_UNROLL
      for (int x = 0; x < kPoints; ++x) energies[top][x] += energies[y][x];
    }
    for (int64_t left = 0; left < patch.columns; ++left) {
      Vector window = energies[top][left];
      for (int64_t x = left + 1; x < left + patch.taps; ++x) window += energies[top][x];
      weakest = hn::Min(weakest, window);
    }
  }
  return sum_of_lanes(largest) <= math::kMostWinogradEnergyRatio * sum_of_lanes(weakest);
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
// The row of points at one place, for one vector of input channels. `evaluate` gives a column of the filter
// there. Each point takes the filter's value at its place, which is still to be divided.
template <class Evaluate>
HWY_INLINE void add_lean_row(int row, const float* inputs, const float* filter, const float*& upcoming,
                             float* products, Evaluate evaluate) {
  constexpr int64_t kRow = int64_t{kLeanPoints} * kLeanTiles * kLanes;
  constexpr int64_t kFetched = kRow / kLanes;  // Per input channel, of the inputs and of the filter alike.
  static_assert(kFetched * kLeanPoints == 9 * kLanes);
  Vector sums[kLeanPoints][kLeanTiles];
  float* at = products + row * kRow;
  for_each_in(sums, [&](Vector& sum)
                        GRAVEN_INLINE_LAMBDA { sum = hn::LoadU(kFloats, std::exchange(at, at + kLanes)); });
  inputs += row * kRow;
  const float* next_inputs = inputs + kRow;
  for (const float* end = inputs + kLanes; inputs != end; step(inputs, 1), step(filter, 9 * kLanes)) {
    const auto add = [&](int point, Vector weights) GRAVEN_INLINE_LAMBDA {
      GRAVEN_UNROLL
      for (int tile = 0; tile < kLeanTiles; ++tile) {
        auto sum = sums[point][tile].raw;
        asm volatile("vfmadd231ps %2%{1to16%}, %1, %0"
                     : "+v"(sum)
                     : "v"(weights.raw), "m"(inputs[(point * kLeanTiles + tile) * kLanes]));
        sums[point][tile].raw = sum;
      }
    };
    for (const int64_t offset : {int64_t{0}, kFetched / 2}) {
      __builtin_prefetch(upcoming + offset, 0, 2);
      __builtin_prefetch(next_inputs + offset);
    }
    step(upcoming, kFetched);
    step(next_inputs, kFetched);
    const Vector g[3] = {evaluate(filter), evaluate(filter + kLanes), evaluate(filter + 2 * kLanes)};
    add(0, g[0]);
    add(kLeanPoints - 1, g[2]);
    GRAVEN_UNROLL
    for (int point = 1; point < kLeanPoints - 1; point += 2) {
      const float place = place_of(point, kLeanPoints);
      const Vector even = plus_times(g[0], g[2], place * place);
      add(point, plus_times(even, g[1], place));
      add(point + 1, plus_times(even, g[1], -place));
    }
  }
  at = products + row * kRow;
  for_each_in(sums, [&](Vector sum)
                        GRAVEN_INLINE_LAMBDA { hn::StoreU(sum, kFloats, std::exchange(at, at + kLanes)); });
}

void multiply_lean(const float* inputs, const float* filter, int64_t input_vectors, float* products) {
  constexpr int64_t kGroup = int64_t{kLeanPoints} * kLeanPoints * kLeanTiles * kLanes,
                    kChunk = 9 * kLanes * kLanes;
  const auto tap = [](const float* column, int y)
                       GRAVEN_INLINE_LAMBDA { return hn::LoadU(kFloats, column + y * 3 * kLanes); };
  std::fill_n(products, kGroup, 0.0F);
  const float* upcoming = filter + 2 * kChunk;
  for (; input_vectors > 0; --input_vectors, inputs += kGroup, filter += kChunk) {
    const auto add_end_row = [&](int row, int y) GRAVEN_INLINE_LAMBDA {
      add_lean_row(row, inputs, filter, upcoming, products,
                   [&](const float* column) GRAVEN_INLINE_LAMBDA { return tap(column, y); });
    };
    add_end_row(0, 0);
    for (int row = 1; row < kLeanPoints - 1; ++row) {
      const Vector place = splat(place_of(row, kLeanPoints));
      add_lean_row(row, inputs, filter, upcoming, products, [&](const float* column) GRAVEN_INLINE_LAMBDA {
        return hn::MulAdd(hn::MulAdd(tap(column, 2), place, tap(column, 1)), place, tap(column, 0));
      });
    }
    add_end_row(kLeanPoints - 1, 2);
  }
  const auto factor = [](int index) {
    return index + 1 < kLeanPoints ? 1 / divisor_of(index, kLeanPoints) : 1;
  };
  float factors[kLeanPoints];
  GRAVEN_UNROLL
  for (int index = 0; index < kLeanPoints; ++index) factors[index] = factor(index);
  for (const float down : factors) {
    for (const float across : factors) {
      for (int tile = 0; tile < kLeanTiles; ++tile, products += kLanes)
        hn::StoreU(hn::LoadU(kFloats, products) * splat(down * across), kFloats, products);
    }
  }
}
#else
constexpr LeanProducts multiply_lean = nullptr;
#endif

struct Method {
  int points, taps, axes;
  WinogradKernels kernels;
};

template <int kPoints, int kTaps, int kAxes>
constexpr Method kMethod{
    kPoints,
    kTaps,
    kAxes,
    {transform_filter<kPoints, kTaps, kAxes>, transform_input<kPoints, kAxes>,
     transform_output<kPoints, kPoints - kTaps + 1, kAxes>, is_accurate<kPoints, kAxes>}};

}  // namespace

const WinogradKernels* find_winograd_kernels(int64_t points, int64_t taps, int axes) {
  // Eight points along two axes would lose too many digits.
  static constexpr Method kMethods[] = {kMethod<4, 3, 2>, kMethod<5, 3, 2>, kMethod<6, 3, 2>,
                                        kMethod<6, 4, 2>, kMethod<6, 5, 2>, kMethod<6, 3, 1>,
                                        kMethod<8, 5, 1>, kMethod<8, 7, 1>};
  for (const Method& method : kMethods) {
    if (method.points == points && method.taps == taps && method.axes == axes) return &method.kernels;
  }
  return nullptr;
}

void find_largest_weights(const float* w, int64_t rows, int64_t channels, float* largest) {
  std::fill_n(largest, channels, 0.0F);
  for (int64_t row = 0; row < rows; ++row, w += channels) {
    for_each_vector(channels, [&](int64_t c, auto access) GRAVEN_INLINE_LAMBDA {
      access.store(at_least(access.load(largest + c), hn::Abs(access.load(w + c))), largest + c);
    });
  }
}

LeanProducts find_lean_products() {
  return multiply_lean;
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_winograd_kernels);
HWY_EXPORT(find_lean_products);
HWY_EXPORT(find_largest_weights);

void weigh_channels(const float* w, int64_t rows, int64_t channels, float* scales) {
  HWY_DYNAMIC_DISPATCH(find_largest_weights)(w, rows, channels, scales);
  const float largest = *std::max_element(scales, scales + channels);
  for (float& scale : std::span(scales, channels)) scale = math::winograd_channel_scale(scale, largest);
}

LeanProducts lean_products() {
  return HWY_DYNAMIC_DISPATCH(find_lean_products)();
}

const WinogradKernels* winograd_kernels(int64_t points, int64_t taps, int axes) {
  return HWY_DYNAMIC_DISPATCH(find_winograd_kernels)(points, taps, axes);
}

}  // namespace graven::dnn::cpu::simd
#endif
