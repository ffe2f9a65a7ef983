// The Toom-Cook construction: tile = A' [(G filter) * (B patch)] along each axis.
#include <cfloat>

#include "dnn/cuda/common/divisor.cuh"
#include "dnn/cuda/common/epilogue.cuh"
#include "dnn/cuda/common/thread_group.cuh"
#include "dnn/cuda/conv/winograd.h"
#include "dnn/math/winograd.h"

namespace graven::dnn::cuda {
namespace {

constexpr int kTaps = kWinogradTaps, kTile = kWinogradTile, kPatch = kWinogradPatch;
constexpr int kFinite = kPatch - 1;  // The last point is infinity.

// These round less than half as much as the usual 0, 1, -1, 2, -2.
constexpr double point(int index) {
  constexpr double kPoints[kFinite] = {0, 0.625, -0.625, 1.5, -1.5};
  return kPoints[index];
}

template <int kRows, int kColumns>
struct Matrix {
  float at[kRows][kColumns] = {};

  constexpr Matrix<kColumns, kRows> transposed() const {
    Matrix<kColumns, kRows> result;
    for (int i = 0; i < kRows * kColumns; ++i)
      result.at[i % kColumns][i / kColumns] = at[i / kColumns][i % kColumns];
    return result;
  }
};

// Evaluates a polynomial at the points. This is A, and G if it also divides as Lagrange's formula does.
template <int kTerms>
constexpr Matrix<kPatch, kTerms> evaluation(bool divides) {
  Matrix<kPatch, kTerms> m;
  for (int i = 0; i < kFinite; ++i) {
    double value = 1;
    for (int other = 0; divides && other < kFinite; ++other)
      value /= other == i ? 1 : point(i) - point(other);
    for (int j = 0; j < kTerms; ++j, value *= point(i)) m.at[i][j] = static_cast<float>(value);
  }
  m.at[kFinite][kTerms - 1] = 1;
  return m;
}

// B. A row is the polynomial whose roots are the other finite points.
constexpr Matrix<kPatch, kPatch> interpolation() {
  Matrix<kPatch, kPatch> m;
  for (int i = 0; i < kPatch; ++i) {
    m.at[i][0] = 1;
    for (int root = 0; root < kFinite; ++root) {
      for (int j = kFinite; root != i && j >= 0; --j)
        m.at[i][j] = static_cast<float>((j > 0 ? m.at[i][j - 1] : 0) - point(root) * m.at[i][j]);
    }
  }
  return m;
}

// The matrix is a constant, so its zeros cost nothing.
template <int kOut, int kIn, class Term>
__device__ __forceinline__ Vector<float, kOut> times(const Matrix<kOut, kIn>& m, Term term) {
  return generate<kOut>([&](int i) {
    float sum = -0.F;
    GRAVEN_UNROLL
    for (int j = 0; j < kIn; ++j) {
      if (m.at[i][j] != 0) sum += m.at[i][j] * term(j);
    }
    return sum;
  });
}

// m X m', with X from read(row, column) and the result to write(row, column, value).
template <int kOut, int kIn, class Read, class Write>
__device__ __forceinline__ void transform(const Matrix<kOut, kIn>& m, Read read, Write write) {
  const auto values = generate<kIn * kIn>([&](int i) { return read(i / kIn, i % kIn); });
  const auto rows = generate<kIn>(
      [&](int row) { return times(m, [&](int column) { return values[row * kIn + column]; }); });
  GRAVEN_UNROLL
  for (int column = 0; column < kOut; ++column) {
    const auto results = times(m, [&](int row) { return rows[row][column]; });
    GRAVEN_UNROLL
    for (int row = 0; row < kOut; ++row) write(row, column, results[row]);
  }
}

// One channel of one tile or patch.
struct Square {
  const TiledImage& image;
  int index, sample, top, left, channel;

  __device__ bool has(int row, int column) const {
    return sample < image.batch && static_cast<unsigned>(top + row) < image.height &&
           static_cast<unsigned>(left + column) < image.width;
  }
  __device__ int tile() const { return index / image.channels; }
  __device__ int pixel(int row, int column) const {
    return (sample * image.height + top + row) * image.width + left + column;
  }
  __device__ int offset(int row, int column) const { return pixel(row, column) * image.channels + channel; }
  __device__ int point(int row, int column) const {
    return (row * kPatch + column) * image.tiles * image.channels + index;
  }
};

template <class Body>
void for_each_square(const Queue& queue, const TiledImage& image, const Body& body) {
  const Divisor channels(image.channels), across(image.across), down(image.down);
  for_each(queue, int64_t{image.tiles} * image.channels, [=] __device__(int64_t index) {
    int n = static_cast<int>(index);
    const int channel = channels.take(n);
    const int left = across.take(n) * kTile - image.pad_left, top = down.take(n) * kTile - image.pad_top;
    body(Square{image, static_cast<int>(index), n, top, left, channel});
  });
}

template <int kSide>
__device__ __forceinline__ void to_points(const Matrix<kPatch, kSide>& m, const Square& square,
                                          const float* values, float* points, bool as_zeros = false) {
  transform(
      m, [&](int i, int j) { return square.has(i, j) && !as_zeros ? values[square.offset(i, j)] : 0.F; },
      [&](int i, int j, float value) { points[square.point(i, j)] = value; });
}

// `pair` counts the inputs of one output after the other.
__device__ __forceinline__ int tap_position(const WinogradFilter& filter, int pair, int row, int column) {
  const int tap = filter.flipped ? kTaps * kTaps - 1 - row * kTaps - column : row * kTaps + column;
  return (pair / filter.inputs * kTaps * kTaps + tap) * filter.inputs + pair % filter.inputs;
}

__device__ int weight_position(const WinogradFilter& filter, int channel, int result_channel, int tap) {
  const int pair = filter.is_transposed ? channel * filter.inputs + result_channel
                                        : result_channel * filter.inputs + channel;
  return tap_position(filter, pair, tap / kTaps, tap % kTaps);
}

void measure_pixels(const Queue& queue, const Patches& patches, const WinogradFilter& filter) {
  const TiledImage& image = patches.image;
  const int channels = image.channels, weights = filter.outputs * filter.inputs / channels * kTaps * kTaps;
  for_each_line(
      queue, filter.w != nullptr ? channels : 0, weights,
      filter.is_transposed ? Adjacent::Elements : Adjacent::Lines,
      [=] __device__(const ThreadGroup& threads, int64_t channel) {
        float largest = 0;
        for (int i = threads.rank; i < weights; i += threads.size)
          largest =
              fmaxf(largest,
                    fabsf(filter.w[filter.is_transposed ? channel * weights + i : i * channels + channel]));
        largest = threads.largest(largest);
        if (threads.leads()) patches.largest_weights[channel] = largest;
      });
  const int64_t pixels = int64_t{image.batch} * image.height * image.width;
  for_each_line(queue, pixels, blocks_for(channels, 4), Adjacent::Elements,
                [=] __device__(const ThreadGroup& threads, int64_t pixel) {
                  const auto weight_of = [&](int c) {
                    return filter.w != nullptr ? patches.largest_weights[c] : 1;
                  };
                  float largest = 0, energy = 0;
                  for (int c = threads.rank; c < channels; c += threads.size)
                    largest = fmaxf(largest, weight_of(c));
                  largest = threads.largest(largest);
                  for (int c = threads.rank; c < channels; c += threads.size) {
                    const float x = patches.x[pixel * channels + c];
                    const float scaled = x * math::winograd_channel_scale(weight_of(c), largest);
                    // Only a pixel of zeros has no energy.
                    energy += scaled * scaled + (x != 0 ? FLT_MIN : 0);
                  }
                  energy = threads.sum(energy);
                  if (threads.leads()) patches.energies[pixel] = energy;
                });
}

__device__ __forceinline__ bool is_accurate(const Patches& patches, const Square& patch) {
  const auto energies = generate<kPatch * kPatch>([&](int i) {
    return patch.has(i / kPatch, i % kPatch) ? patches.energies[patch.pixel(i / kPatch, i % kPatch)] : 0.F;
  });
  const float total = sum_of(energies);
  if (!isfinite(total) || total < math::kLeastWinogradEnergy) return total == 0;
  float largest = 0, weakest = INFINITY;
  GRAVEN_UNROLL
  for (int i = 0; i < kPatch * kPatch; ++i) largest = fmaxf(largest, energies[i]);
  const int rows = patches.out_height - patch.top - patches.image.pad_top;
  const int columns = patches.out_width - patch.left - patches.image.pad_left;
  GRAVEN_UNROLL
  for (int i = 0; i < kTile * kTile; ++i) {
    const int top = i / kTile, left = i % kTile;
    const float window = sum_of(generate<kTaps>([&](int row) {
      return sum_of(
          generate<kTaps>([&](int column) { return energies[(top + row) * kPatch + left + column]; }));
    }));
    if (top < rows && left < columns) weakest = fminf(weakest, window);
  }
  return largest <= math::kMostWinogradEnergyRatio * weakest;
}

// The channels that a tap of an output pixel reads, or null in the padding.
__device__ const float* window_pixel(const Patches& patches, int sample, int row, int column, int tap) {
  const TiledImage& image = patches.image;
  const Square window{image, 0, sample, row - image.pad_top, column - image.pad_left, 0};
  return window.has(tap / kTaps, tap % kTaps) ? patches.x + window.offset(tap / kTaps, tap % kTaps) : nullptr;
}

__device__ __noinline__ float direct_output(const Patches& patches, const WinogradFilter& filter, int sample,
                                            int row, int column, int channel) {
  float sum = 0;
  for (int tap = 0; tap < kTaps * kTaps; ++tap) {
    const float* x = window_pixel(patches, sample, row, column, tap);
    for (int c = 0; x != nullptr && c < patches.image.channels; ++c)
      sum += x[c] * filter.w[weight_position(filter, c, channel, tap)];
  }
  return sum;
}

// Adds one tile's share to the gradient of the taps that join a pair of channels.
__device__ __noinline__ void add_direct_gradient(const Patches& patches, const WinogradFilter& filter,
                                                 const float* dy, int tile, int pair, float* dw) {
  const TiledImage& image = patches.image;
  const int sample = tile / image.across / image.down;
  const int top = tile / image.across % image.down * kTile, left = tile % image.across * kTile;
  for (int tap = 0; tap < kTaps * kTaps; ++tap) {
    float sum = 0;
    for (int row = top; row < min(top + kTile, patches.out_height); ++row) {
      for (int column = left; column < min(left + kTile, patches.out_width); ++column) {
        const int pixel = (sample * patches.out_height + row) * patches.out_width + column;
        if (const float* x = window_pixel(patches, sample, row, column, tap))
          sum += x[pair % filter.inputs] * dy[pixel * filter.outputs + pair / filter.inputs];
      }
    }
    dw[tap_position(filter, pair, tap / kTaps, tap % kTaps)] += sum;
  }
}

}  // namespace

void patches_to_points(const Queue& queue, const Patches& patches, const WinogradFilter& filter,
                       float* points) {
  measure_pixels(queue, patches, filter);
  for_each_square(queue, patches.image, [=] __device__(const Square& patch) {
    constexpr auto kB = interpolation();
    const bool is_direct = !is_accurate(patches, patch);
    if (patch.channel == 0) patches.is_direct[patch.tile()] = is_direct;
    to_points(kB, patch, patches.x, points, is_direct);
  });
}

void tiles_to_points(const Queue& queue, const TiledImage& image, const float* dy, float* points) {
  for_each_square(queue, image, [=] __device__(const Square& tile) {
    constexpr auto kA = evaluation<kTile>(false);
    to_points(kA, tile, dy, points);
  });
}

void points_to_tiles(const Queue& queue, const Patches& patches, const WinogradFilter& filter,
                     const TiledImage& image, const float* points, const Epilogue& epilogue, float* y) {
  for_each_square(queue, image, [=] __device__(const Square& tile) {
    constexpr auto kTransposedA = evaluation<kTile>(false).transposed();
    const float bias = epilogue.bias != nullptr ? load<float>(epilogue.bias, tile.channel) : 0;
    if (patches.is_direct[tile.tile()]) {
#pragma unroll 1
      for (int i = 0; i < kTile * kTile; ++i) {
        const int row = i / kTile, column = i % kTile;
        if (!tile.has(row, column)) continue;
        const float sum =
            direct_output(patches, filter, tile.sample, tile.top + row, tile.left + column, tile.channel);
        finish<float, 1>(epilogue, y, tile.offset(row, column), tile.channel, {sum});
      }
      return;
    }
    Vector<float, kTile * kTile> sums;
    transform(
        kTransposedA, [&](int i, int j) { return points[tile.point(i, j)]; },
        [&](int i, int j, float sum) {
          const bool has_z = epilogue.z != nullptr && tile.has(i, j);
          sums[i * kTile + j] = sum + bias + (has_z ? load<float>(epilogue.z, tile.offset(i, j)) : 0);
        });
    sums = activate<float>(epilogue.activation, sums);
    GRAVEN_UNROLL
    for (int i = 0; i < kTile * kTile; ++i) {
      if (tile.has(i / kTile, i % kTile)) y[tile.offset(i / kTile, i % kTile)] = sums[i];
    }
  });
}

void filter_to_points(const Queue& queue, const WinogradFilter& filter, float* points) {
  const int pairs = filter.outputs * filter.inputs;
  for_each(queue, pairs, [=] __device__(int64_t pair) {
    constexpr auto kG = evaluation<kTaps>(true);
    transform(
        kG, [&](int i, int j) { return filter.w[tap_position(filter, pair, i, j)]; },
        [&](int i, int j, float value) { points[(i * kPatch + j) * pairs + pair] = value; });
  });
}

void points_to_filter(const Queue& queue, const Patches& patches, const WinogradFilter& filter,
                      const float* dy, float* points, int parts, float* dw) {
  const int pairs = filter.outputs * filter.inputs;
  for_each(queue, parts > 1 ? kWinogradPoints * pairs : 0, [=] __device__(int64_t index) {
    float* first = points + index / pairs * parts * pairs + index % pairs;
    float sum = 0;
    for (int part = 0; part < parts; ++part) sum += first[part * pairs];
    *first = sum;
  });
  for_each(queue, pairs, [=] __device__(int64_t pair) {
    constexpr auto kTransposedG = evaluation<kTaps>(true).transposed();
    transform(
        kTransposedG, [&](int i, int j) { return points[(i * kPatch + j) * parts * pairs + pair]; },
        [&](int i, int j, float value) { dw[tap_position(filter, pair, i, j)] = value; });
    constexpr int kFlags = sizeof(uint64_t);
    for (int first = 0; first < patches.image.tiles; first += kFlags) {
      const int end = min(first + kFlags, patches.image.tiles);
      if (end == first + kFlags && *reinterpret_cast<const uint64_t*>(patches.is_direct + first) == 0)
        continue;
      for (int tile = first; tile < end; ++tile) {
        if (patches.is_direct[tile]) add_direct_gradient(patches, filter, dy, tile, pair, dw);
      }
    }
  });
}

}  // namespace graven::dnn::cuda
