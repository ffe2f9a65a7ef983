#pragma once

#include "dnn/cuda/common/quick_math.cuh"
#include "dnn/cuda/overlap.cuh"
#include "dnn/math/elemwise.h"

// What generated kernels call. Only NVRTC compiles it, with the few headers that compiler.cpp gives it.
namespace graven::dnn::cuda {

using Mode = schema::ElemwiseMode;

// Each dtype is stored in the type of its name.
using float32_t = float;
using float64_t = double;
using bool_t = bool;
struct float16_t {
  uint16_t bits;
};
struct bfloat16_t {
  uint16_t bits;
};

template <class A, class B>
constexpr bool kIsSame = false;
template <class A>
constexpr bool kIsSame<A, A> = true;
template <class T>
constexpr bool kIsReal = kIsSame<T, float> || kIsSame<T, double>;

#define GRAVEN_FOR(index, count) _Pragma("unroll") for (int index = 0; index < (count); ++index)

// A second rounding of the result gives what a single one would.
inline float rounded_to_odd(double value) {
  const float truncated = __double2float_rz(value);
  return truncated == value ? truncated : __uint_as_float(__float_as_uint(truncated) | 1);
}

// What Cast means; see base/dtype.h.
template <class To, class From>
__forceinline__ To convert(From value) {
  constexpr bool kIsNarrow = kIsSame<To, float16_t> || kIsSame<To, bfloat16_t>;
  if constexpr (kIsSame<From, float16_t>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return convert<To>(wide);
  } else if constexpr (kIsSame<From, bfloat16_t>) {
    return convert<To>(__uint_as_float(uint32_t{value.bits} << 16));
  } else if constexpr (kIsNarrow && !kIsSame<From, float>) {
    return convert<To>(sizeof(From) <= 2 ? static_cast<float>(value) : rounded_to_odd(value));
  } else if constexpr (kIsNarrow) {
    To narrow;
    if constexpr (kIsSame<To, float16_t>) {
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
    } else {
      asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
    }
    return narrow;
  } else if constexpr (kIsReal<From> && !kIsReal<To> && !kIsSame<To, bool>) {
    if (isnan(value)) return 0;
    // These saturate.
    if (kIsSame<To, uint64_t> && value > 0) return static_cast<To>(__double2ull_rz(value));
    if (sizeof(To) == 8 || kIsSame<To, uint32_t>) return static_cast<To>(__double2ll_rz(value));
    return static_cast<To>(kIsSame<From, float> ? __float2int_rz(value) : __double2int_rz(value));
  } else {
    return static_cast<To>(value);
  }
}

// Two at a time, narrowing is several times faster.
template <class To, class From, int N>
__forceinline__ void convert_vector(To (&to)[N], const From (&from)[N]) {
  if constexpr (kIsSame<From, float> && kIsSame<To, float16_t>) {
    uint32_t pairs[N / 2];
    GRAVEN_FOR(i, N / 2)
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pairs[i]) : "f"(from[2 * i + 1]), "f"(from[2 * i]));
    memcpy(to, pairs, sizeof(pairs));
  } else {
    GRAVEN_FOR(i, N) to[i] = convert<To>(from[i]);
  }
}

// The commonest modes come first, since compiling one of the others means compiling all.
template <Mode kMode, bool kIsCoarse = false, class T>
__forceinline__ T compute(T a, T b = {}, T c = {}) {
  constexpr bool kIsQuick = kIsCoarse && kIsSame<T, float>;
  if constexpr (kIsSame<T, uint64_t>) {
    return math::on_uint64(kMode, a, b, c);
  } else if constexpr (!kIsReal<T>) {
    return static_cast<T>(math::on_integers(kMode, kIsSame<T, bool>, a, b, c));
  } else if constexpr (kMode == Mode::Add) {
    return a + b;
  } else if constexpr (kMode == Mode::Subtract) {
    return a - b;
  } else if constexpr (kMode == Mode::Multiply) {
    return a * b;
  } else if constexpr (kMode == Mode::Divide) {
    return a / b;
  } else if constexpr (kMode == Mode::Reciprocal) {
    return 1 / a;
  } else if constexpr (kMode == Mode::Sqrt) {
    return sqrt(a);
  } else if constexpr (kIsSame<T, float> && (kMode == Mode::Max || kMode == Mode::Relu)) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  } else if constexpr (kIsSame<T, float> && kMode == Mode::Min) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  } else if constexpr (kIsSame<T, float> && kMode == Mode::Clip) {
    return clip(a, b, c);
  } else if constexpr (kIsQuick && kMode == Mode::Exp) {
    return quick_exp2(a * kLog2E);
  } else if constexpr (kIsQuick && kMode == Mode::Sigmoid) {
    return quick_sigmoid(a);
  } else if constexpr (kIsQuick && kMode == Mode::Silu) {
    return quick_silu(a);
  } else if constexpr (kIsQuick && kMode == Mode::Gelu) {
    return quick_gelu(a);
  } else if constexpr (kIsQuick && kMode == Mode::GeluTanh) {
    return quick_gelu_tanh(a);
  } else if constexpr (kIsQuick && kMode == Mode::HardSwish) {
    return a * __saturatef(a * (1.F / 6) + 0.5F);
  } else {
    return math::on_floats(kMode, a, b, c);
  }
}

// Unlike `?:`, it never becomes a branch.
template <class T>
__forceinline__ T pick(bool is_first, T first, T second) {
  return is_first ? first : second;
}

template <int kBytes>
struct Word {
  using Type = uint4;
};
template <>
struct Word<8> {
  using Type = uint2;
};
template <>
struct Word<4> {
  using Type = uint32_t;
};
template <>
struct Word<2> {
  using Type = uint16_t;
};

// In as few accesses as can be. The address is aligned to the vector, or to 16 bytes.
template <class T, int N>
__forceinline__ void load_vector(T (&lanes)[N], const T* from, bool is_wanted) {
  using W = typename Word<sizeof(lanes)>::Type;
  W words[sizeof(lanes) / sizeof(W)] = {};
  if (is_wanted) GRAVEN_FOR(i, sizeof(lanes) / sizeof(W)) words[i] = reinterpret_cast<const W*>(from)[i];
  memcpy(lanes, words, sizeof(lanes));
}

template <class T, int N>
__forceinline__ void store_vector(T* to, const T (&lanes)[N]) {
  using W = typename Word<sizeof(lanes)>::Type;
  W words[sizeof(lanes) / sizeof(W)];
  memcpy(words, lanes, sizeof(lanes));
  GRAVEN_FOR(i, sizeof(lanes) / sizeof(W)) reinterpret_cast<W*>(to)[i] = words[i];
}

// `magic` holds the multiplier and the shift of a division by multiplying (Granlund and Montgomery).
__forceinline__ int quotient(int number, int /*divisor*/, int64_t magic) {
  return static_cast<int>((__umulhi(number, static_cast<uint32_t>(magic)) + number) >> (magic >> 32));
}

__forceinline__ int64_t quotient(int64_t number, int64_t divisor, int64_t /*magic*/) {
  return number / divisor;
}

template <class Index>
__forceinline__ Index modulo(Index number, Index divisor, int64_t magic) {
  return number - quotient(number, divisor, magic) * divisor;
}

// Leaves the quotient in `number`, and gives the remainder.
template <class Index>
__forceinline__ Index take(Index& number, Index divisor, int64_t magic) {
  const Index dividend = number;
  number = quotient(dividend, divisor, magic);
  return dividend - number * divisor;
}

// One store, so that the two numbers of an IndexFault belong together even if several threads fail.
template <class Index>
__forceinline__ Index checked_index(int64_t index, Index extent, void* fault) {
  if (index >= -extent && index < extent) return static_cast<Index>(index < 0 ? index + extent : index);
  *static_cast<longlong2*>(fault) = {index, extent};
  return 0;
}

template <Mode kMode, class T>
__forceinline__ T identity() {
  const float infinity = __uint_as_float(0x7f800000);
  return kMode == Mode::Max ? -infinity : kMode == Mode::Min ? infinity : kMode == Mode::Multiply ? 1 : 0;
}

// Adds the lanes of a vector to one total, or each to its own.
template <Mode kMode, class T, int kTotals, int N>
__forceinline__ void accumulate(T (&totals)[kTotals], const T (&lanes)[N]) {
  T terms[kTotals];
  GRAVEN_FOR(i, N) terms[i % kTotals] = i < kTotals ? lanes[i] : compute<kMode>(terms[0], lanes[i]);
  GRAVEN_FOR(i, kTotals) totals[i] = compute<kMode>(totals[i], terms[i]);
}

// The threads of a block that share a line: `size` of them, `spacing` apart. Both are powers of two.
template <int kMostThreads>
struct LineGroup {
  static constexpr int kWarp = 32;

  int size, spacing;

  __forceinline__ int span() const { return size * spacing; }
  __forceinline__ int rank() const { return (threadIdx.x & (span() - 1)) >> (__ffs(spacing) - 1); }
  template <class Index>
  __forceinline__ Index line() const {
    const int shift = __ffs(size) - 1;
    return static_cast<Index>(blockIdx.x) * static_cast<Index>(blockDim.x >> shift) +
           static_cast<Index>(((threadIdx.x & -span()) >> shift) + (threadIdx.x & (spacing - 1)));
  }

  // Gives every thread the combination of all threads' values, always in the same order.
  template <Mode kMode, class T, int N>
  __forceinline__ void combine(T (&values)[N]) const {
#pragma unroll 1
    for (int mask = spacing; mask < min(span(), kWarp); mask *= 2) {
      GRAVEN_FOR(i, N) values[i] = compute<kMode>(values[i], __shfl_xor_sync(~0U, values[i], mask));
    }
    if (span() <= kWarp) return;
    T* const of_thread = exchange<T, N>();
    __syncthreads();
    GRAVEN_FOR(i, N) of_thread[i * kMostThreads + threadIdx.x] = values[i];
    __syncthreads();
    const T* const first = of_thread + (threadIdx.x & -span()) + (threadIdx.x & (spacing - 1));
    GRAVEN_FOR(i, N) values[i] = first[i * kMostThreads];
#pragma unroll 2
    for (int other = kWarp; other < span(); other += kWarp) {
      GRAVEN_FOR(i, N) values[i] = compute<kMode>(values[i], first[i * kMostThreads + other]);
    }
  }

 private:
  template <class T, int N>
  static __forceinline__ T* exchange() {
    __shared__ T memory[N * kMostThreads];
    return memory;
  }
};

// Of each of N lines, how far the values so far lie from their own mean (Welford; Chan, Golub and LeVeque).
// The variance then needs no second pass over memory, and loses nothing to cancellation.
template <int N>
struct Spread {
  float count = 0, means[N] = {}, squares[N] = {};

  // Of another set of values.
  __forceinline__ void merge(float their_count, const float (&their_sums)[N],
                             const float (&their_squares)[N]) {
    const float share = their_count * quick_reciprocal(count + their_count), weight = count * share;
    GRAVEN_FOR(i, N) {
      const float distance = their_sums[i] / their_count - means[i];
      means[i] += distance * share;
      squares[i] += their_squares[i] + weight * distance * distance;
    }
    count += their_count;
  }

  // The lanes belong to one line, or each to its own.
  template <int kLanes>
  __forceinline__ void add(const float (&lanes)[kLanes]) {
    constexpr int kEach = kLanes / N;
    float sums[N] = {}, own_squares[N] = {};
    accumulate<Mode::Add>(sums, lanes);
    if constexpr (kEach > 1) {
      const float mean = sums[0] / kEach;
      GRAVEN_FOR(i, kLanes) own_squares[0] += (lanes[i] - mean) * (lanes[i] - mean);
    }
    merge(kEach, sums, own_squares);
  }

  // Over the threads of the group, whose values have these sums.
  template <class Group>
  __forceinline__ void combine(const Group& group, const float (&sums)[N]) {
    float counts[] = {count};
    group.template combine<Mode::Add>(counts);
    GRAVEN_FOR(i, N) {
      squares[i] = around(i, sums[i] / counts[0]);
      means[i] = sums[i] / counts[0];
    }
    count = counts[0];
    group.template combine<Mode::Add>(squares);
  }

  // The sum of the squared distances from `center`.
  __forceinline__ float around(int line, float center) const {
    return squares[line] + count * (means[line] - center) * (means[line] - center);
  }
};

}  // namespace graven::dnn::cuda
