#include "dnn/cpu/ops/runs.h"

#include <algorithm>
#include <cstring>

namespace graven::dnn::cpu {
namespace {

using schema::ScatterMode;

// Two pieces that overlap cover any run of up to twice their size.
template <int64_t kPiece>
auto in_two_pieces(int64_t bytes) {
  return [last = bytes - kPiece](std::byte* to, const std::byte* from) {
    std::memcpy(to, from, kPiece);
    std::memcpy(to + last, from + last, kPiece);
  };
}

template <int64_t kBytes>
auto in_one_piece() {
  return [](std::byte* to, const std::byte* from) { std::memcpy(to, from, kBytes); };
}

// Calls loop(copy), where copy(to, from) moves one run. A short run is not worth a call of memcpy.
template <class Loop>
void with_copy_of(int64_t bytes, Loop loop) {
  if (bytes == 1) return loop(in_one_piece<1>());
  if (bytes == 2) return loop(in_one_piece<2>());
  if (bytes == 3) return loop(in_one_piece<3>());
  if (bytes == 4) return loop(in_one_piece<4>());
  if (bytes == 8) return loop(in_one_piece<8>());
  if (bytes < 8) return loop(in_two_pieces<4>(bytes));
  if (bytes <= 16) return loop(in_two_pieces<8>(bytes));
  if (bytes <= 32) return loop(in_two_pieces<16>(bytes));
  loop([bytes](std::byte* to, const std::byte* from) { std::memcpy(to, from, bytes); });
}

template <class Index, int64_t kBytes>
int64_t look_up(const std::byte* table, int64_t extent, const void* indices, int64_t count, std::byte* to) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = static_cast<const Index*>(indices)[i];
    if (static_cast<uint64_t>(index) >= static_cast<uint64_t>(extent)) [[unlikely]]
      return i;
    std::memcpy(to + i * kBytes, table + index * kBytes, kBytes);
  }
  return count;
}

template <class Index>
LookUp look_up_by(int64_t bytes) {
  switch (bytes) {
    case 1: return look_up<Index, 1>;
    case 2: return look_up<Index, 2>;
    case 4: return look_up<Index, 4>;
    case 8: return look_up<Index, 8>;
    default: return nullptr;
  }
}

void scatter_runs(const std::byte* from, int64_t stride, Offsets offsets, int64_t bytes, std::byte* to) {
  with_copy_of(bytes, [=](auto copy) {
    const std::byte* run = from;
    for (const int64_t offset : offsets) {
      copy(to + offset, run);
      run += stride;
    }
  });
}

template <ScatterMode kMode, class T>
T combined(T a, T b) {
  // Narrow integers would be promoted to int, which must not overflow.
  using Wrapping = std::conditional_t<std::is_integral_v<T> && sizeof(T) < sizeof(int), unsigned, T>;
  if constexpr (kMode == ScatterMode::Add) return static_cast<T>(static_cast<Wrapping>(a) + b);
  if constexpr (kMode == ScatterMode::Multiply) return static_cast<T>(static_cast<Wrapping>(a) * b);
  const T chosen = kMode == ScatterMode::Max ? std::max(a, b) : std::min(a, b);
  if constexpr (std::is_floating_point_v<T>) return std::isnan(b) ? b : chosen;
  return chosen;
}

// As scatter_runs, but each element meets the one that is there.
template <ScatterMode kMode, class T>
void reduce_runs(const std::byte* from, int64_t stride, Offsets offsets, int64_t bytes, std::byte* to) {
  constexpr int64_t kLanes = 16 / sizeof(T);
  const int64_t count = bytes / int64_t{sizeof(T)};
  for (const int64_t offset : offsets) {
    auto* target = reinterpret_cast<T*>(to + offset);
    const auto* update = reinterpret_cast<const T*>(from);
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
#pragma GCC ivdep
      for (int64_t lane = 0; lane < kLanes; ++lane)
        target[i + lane] = combined<kMode>(target[i + lane], update[i + lane]);
    }
    for (; i < count; ++i) target[i] = combined<kMode>(target[i], update[i]);
    from += stride;
  }
}

}  // namespace

ScatterRuns scatter_function(ScatterMode mode, DType dtype) {
  using enum ScatterMode;
  if (mode == Replace) return scatter_runs;
  if (dtype == DType::Bool) return scatter_function(mode == Add || mode == Max ? Max : Min, DType::UInt8);
  return visit(dtype, [&]<class T>(T) -> ScatterRuns {
    if constexpr (std::is_arithmetic_v<T> && !std::is_same_v<T, bool> && !is_rare(dtype_of<T>())) {
      // Integers wrap, so their sign matters only to their order.
      using Wrapping = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                                   std::type_identity<T>>::type;
      if (mode == Max || mode == Min) return mode == Max ? reduce_runs<Max, T> : reduce_runs<Min, T>;
      return mode == Add ? reduce_runs<Add, Wrapping> : reduce_runs<Multiply, Wrapping>;
    }
    return nullptr;
  });
}

LookUp look_up_function(int64_t bytes, bool are_wide) {
  return are_wide ? look_up_by<int64_t>(bytes) : look_up_by<int32_t>(bytes);
}

void gather_runs(const std::byte* from, Offsets offsets, int64_t bytes, std::byte* to) {
  with_copy_of(bytes, [=](auto copy) {
    std::byte* run = to;
#pragma GCC unroll 2
    for (const int64_t offset : offsets) {
      copy(run, from + offset);
      run += bytes;
    }
  });
}

}  // namespace graven::dnn::cpu
