#include "dnn/cpu/ops/runs.h"

#include <cstring>

namespace graven::dnn::cpu {
namespace {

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

}  // namespace

void gather_runs(const std::byte* from, std::span<const int64_t> offsets, int64_t bytes, std::byte* to) {
  with_copy_of(bytes, [=](auto copy) {
    std::byte* run = to;
#pragma GCC unroll 2
    for (const int64_t offset : offsets) {
      copy(run, from + offset);
      run += bytes;
    }
  });
}

void scatter_runs(const std::byte* from, int64_t stride, std::span<const int64_t> offsets, int64_t bytes,
                  std::byte* to) {
  with_copy_of(bytes, [=](auto copy) {
    const std::byte* run = from;
    for (const int64_t offset : offsets) {
      copy(to + offset, run);
      run += stride;
    }
  });
}

}  // namespace graven::dnn::cpu
