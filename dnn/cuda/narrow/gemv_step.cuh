#pragma once

#include "dnn/cuda/common/mma.cuh"
#include "dnn/cuda/common/shared_memory.cuh"
#include "dnn/cuda/common/thread_group.cuh"
#include "dnn/cuda/narrow/floats.cuh"

// One warp multiplies one step of a tile, from its slot in shared memory. The weights are the 16 rows of the
// tensor cores' first operand, and the pieces of x are the columns of the second.
namespace graven::dnn::cuda {

inline constexpr int kStepChunks = Gemv::kStepBytes / kVectorBytes;
inline constexpr int kSlotWeightBytes = Gemv::kTileRows * Gemv::kStepBytes;

// Where 16 bytes of a row lie in a slot. Neither writing a row nor reading a chunk of 8 rows conflicts.
__device__ __forceinline__ int place_in_slot(int row, int chunk) {
  return row * Gemv::kStepBytes + (chunk ^ (row >> 1 & 3)) * kVectorBytes;
}

// A word of the lane's two rows from each of two chunks.
__device__ __forceinline__ Fragment load_chunk_pair(const std::byte* slot, int pair) {
  const int lane = threadIdx.x % kWarp;
  return load_matrices<false>(shared_address(slot) + place_in_slot(lane % 16, 2 * pair + lane / 16));
}

template <class Element>
struct FloatStep {
  using T = Element;
  static constexpr bool kInterleaves = false;
  static constexpr int kWeights = Gemv::kStepBytes / sizeof(T), kGroups = 0;

  // Where the lane reads x within the first step. A column beyond the last repeats that.
  __device__ static int x_offset(const Gemv& g) {
    const int lane = threadIdx.x % kWarp;
    return min(lane % 8, g.columns() - 1) * g.piece_bytes() + lane / 8 * kVectorBytes;
  }

  __device__ static void add(const Gemv& /*g*/, const std::byte* slot, const std::byte* x, float* sums) {
    const Fragment b = load_matrices<false>(shared_address(x));
    GRAVEN_UNROLL
    for (int pair = 0; pair < kStepChunks / 2; ++pair) {
      multiply<T>(sums, load_chunk_pair(slot, pair), b[2 * pair], b[2 * pair + 1]);
    }
  }
};

// A code in the low bits of the float16 1024 is added to it, so taking away 1024 plus the zero point leaves
// an exact integer. The scale is applied to the sums of each group.
template <int kBits>
struct CodeStep {
  using T = __half;
  static constexpr bool kInterleaves = kBits == 4;
  static constexpr int kWeights = Gemv::kStepBytes * 8 / kBits, kGroups = kWeights / Gemv::kGroupCodes;

  __device__ static int x_offset(const Gemv& g) {
    const int lane = threadIdx.x % kWarp;
    return min(lane / 4, g.columns() - 1) * g.piece_bytes() + lane % 4 * (32 / kBits) * sizeof(T);
  }

  __device__ static void add(const Gemv& g, const std::byte* slot, const std::byte* x, float* sums) {
    const int first = threadIdx.x % kWarp / 4 * kGroups;
    const std::byte* const scales = slot + kSlotWeightBytes;
    auto zero_points = splat<kGroups>(static_cast<uint16_t>(0x0101 << (kBits - 1)));
    if (g.matrices[0].zero_points != nullptr)
      zero_points = load_stored<uint16_t, kGroups>(scales + Gemv::kTileRows * kGroups * g.scale_bytes, first);
    Vector<Vector<float, 2>, kGroups> factors;
    if (g.scale_bytes == sizeof(float)) {
      factors = generate<kGroups>([&](int group) { return load<float, 2>(scales, 2 * (first + group)); });
    } else {
      const auto all = load<__half, 2 * kGroups>(scales, 2 * first);
      factors =
          generate<kGroups>([&](int group) { return Vector<float, 2>{all[2 * group], all[2 * group + 1]}; });
    }
    const Fragment pairs[] = {load_chunk_pair(slot, 0), load_chunk_pair(slot, 1)};
    GRAVEN_UNROLL
    for (int group = 0; group < kGroups; ++group) {
      const uint32_t upper_offset = __byte_perm(zero_points[group], k1024, 0x5050);
      const uint32_t lower_offset = __byte_perm(zero_points[group], k1024, 0x5151);
      float products[4] = {};
      GRAVEN_UNROLL
      for (int chunk = group * kGroupChunks; chunk < (group + 1) * kGroupChunks; ++chunk) {
        const auto upper = integers_of(pairs[chunk / 2][chunk % 2 * 2], upper_offset);
        const auto lower = integers_of(pairs[chunk / 2][chunk % 2 * 2 + 1], lower_offset);
        const auto b = load_stored<uint32_t, kPairs>(x, chunk * 4 * kPairs);
        GRAVEN_UNROLL
        for (int i = 0; i < kPairs; i += 2)
          multiply(products, Fragment{upper[i], lower[i], upper[i + 1], lower[i + 1]}, b[i], b[i + 1]);
      }
      GRAVEN_UNROLL
      for (int i = 0; i < 4; ++i) sums[i] += products[i] * factors[group][i / 2];
    }
  }

 private:
  static constexpr int kPairs = 16 / kBits;  // Of codes, in a word.
  static constexpr int kGroupChunks = Gemv::kGroupCodes * kBits / 8 / kVectorBytes;
  static constexpr uint32_t k1024 = 0x64006400;

  __device__ static uint32_t minus(uint32_t a, uint32_t b) {
    asm("sub.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }

  // (word & mask) | k1024, in one instruction.
  __device__ static uint32_t added_to_1024(uint32_t word, uint32_t mask) {
    asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(word) : "r"(mask), "r"(k1024));
    return word;
  }

  // Of 4 bits, the pairs are the codes (0, 4), (1, 5), (2, 6) and (3, 7).
  __device__ static Vector<uint32_t, kPairs> integers_of(uint32_t word, uint32_t offset) {
    return generate<kPairs>([&](int pair) {
      if constexpr (kBits == 8) {
        return minus(__byte_perm(word, k1024, pair == 0 ? 0x5150 : 0x5352), offset);
      } else {
        const uint32_t bytes = word >> pair / 2 * 8;
        if (pair % 2 == 0) return minus(added_to_1024(bytes, 0x000F000F), offset);
        // A high nibble adds 16 times its code, so a sixteenth of that is 64 plus the code.
        constexpr uint32_t kSixteenth = 0x2C002C00, k960 = 0x63806380;
        uint32_t value = added_to_1024(bytes, 0x00F000F0);
        asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(value) : "r"(kSixteenth), "r"(minus(k960, offset)));
        return value;
      }
    });
  }
};

}  // namespace graven::dnn::cuda
