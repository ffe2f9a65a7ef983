#pragma once

#include <cfloat>

#include "dnn/cuda/common/mma.cuh"
#include "dnn/cuda/common/shared_memory.cuh"

namespace graven::dnn::cuda::sm80 {

// One warp's sums: kRows by kColumns of its block's tile.
template <class T, int kRows, int kColumns>
class WarpTile {
 public:
  __device__ WarpTile(int first_row, int first_column) : row_(first_row), column_(first_column) {}

  // Takes the addresses of the block's two swizzled tiles.
  __device__ void add_step(uint32_t windows, uint32_t filters) {
    const int own = threadIdx.x % 16;
    const auto a = [&](int down, int square) {
      return load_matrices<false>(windows + down * 16 * kRowBytes + square_offset(row_ + own, square));
    };
    const auto b = [&](int across, int square) {
      return load_matrices<false>(filters + across * 16 * kRowBytes + square_offset(column_ + own, square));
    };
    if constexpr (std::is_same_v<T, float>) {
      add_split_products(a, b);
    } else {
      add_products(a, b);
    }
  }

  __device__ void write(float* tile, int stride) const {
    float* own = tile + (row_ + threadIdx.x % 32 / 4) * stride + column_ + threadIdx.x % 4 * 2;
    GRAVEN_UNROLL
    for (int down = 0; down < kDown; ++down) {
      GRAVEN_UNROLL
      for (int i = 0; i < kColumns / 2; i += 2) {
        *reinterpret_cast<float2*>(own + (down * 16 + i % 4 * 4) * stride + i / 4 * 8) = {sums_[down][i],
                                                                                          sums_[down][i + 1]};
      }
    }
  }

 private:
  static constexpr int kDown = kRows / 16, kAcross = kColumns / 16, kSquares = kRowBytes / (2 * kVectorBytes);
  using Split = SplitFloats<4>[kSquares];

  template <class LoadA, class LoadB>
  __device__ void add_products(LoadA load_a, LoadB load_b) {
    GRAVEN_UNROLL
    for (int square = 0; square < kSquares; ++square) {
      const auto a = generate<kDown>([&](int down) { return load_a(down, square); });
      const auto b = generate<kAcross>([&](int across) { return load_b(across, square); });
      GRAVEN_UNROLL
      for (int i = 0; i < kDown * kAcross * 2; ++i) {
        const int down = i % kDown, half = i / kDown % 2, across = i / kDown / 2;
        multiply<T>(sums_[down] + 8 * across + 4 * half, a[down], b[across][half], b[across][half + 2]);
      }
    }
  }

  // Tensor cores round their sums towards zero, and a network magnifies such a bias far more than noise. So
  // they sum only the small terms, and each large product starts anew.
  template <class LoadA, class LoadB>
  __device__ void add_split_products(LoadA load_a, LoadB load_b) {
    Split a[kDown], b;
    GRAVEN_UNROLL
    for (int i = 0; i < kDown * kSquares; ++i)
      a[i / kSquares][i % kSquares] = SplitFloats<4>(load_a(i / kSquares, i % kSquares));
    GRAVEN_UNROLL
    for (int across = 0; across < kAcross; ++across) {
      GRAVEN_UNROLL
      for (int square = 0; square < kSquares; ++square) b[square] = SplitFloats<4>(load_b(across, square));
      GRAVEN_UNROLL
      for (int i = 0; i < kDown * 2; ++i)
        add_split_products(sums_[i / 2] + 8 * across + i % 2 * 4, a[i / 2], b, i % 2);
    }
  }

  // For four sums, in one half of the columns of b.
  __device__ static void add_split_products(float* sums, const Split& a, const Split& b, int half) {
    Vector<float, 4> products{};
    const auto add = [&](const Fragment& of_a, const Fragment& of_b) {
      multiply<float>(products.lanes, of_a, of_b[half], of_b[half + 2]);
    };
    GRAVEN_UNROLL
    for (int square = 0; square < kSquares; ++square) {
      add(a[square].low, b[square].high);
      add(a[square].high, b[square].low);
    }
    // An operand that is not finite has made these NaN. The large terms alone then give the right result.
    products = generate<4>([&](int i) { return fminf(fmaxf(products[i], -FLT_MAX), FLT_MAX); });
    Vector<float, 4> of_step;
    GRAVEN_UNROLL
    for (int square = 0; square < kSquares; ++square) {
      add(a[square].high, b[square].high);
      square == 0 ? of_step = products : of_step += products;
      products = {};
    }
    GRAVEN_UNROLL
    for (int i = 0; i < 4; ++i) sums[i] += of_step[i];
  }

  int row_, column_;
  float sums_[kDown][kColumns / 2] = {};
};

}  // namespace graven::dnn::cuda::sm80
