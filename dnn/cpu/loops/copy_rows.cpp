#include "dnn/cpu/loops/copy_rows.h"

#include <array>
#include <bit>
#include <cstring>

namespace graven::dnn::cpu {
namespace {

// Two copies of kPiece bytes that overlap cover any row of up to twice that.
template <int64_t kPiece>
void copy_short_rows(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride,
                     int64_t rows, int64_t bytes) {
  if (bytes == kPiece) {
    for (int64_t row = 0; row < rows; ++row)
      std::memcpy(to + row * to_stride, from + row * from_stride, kPiece);
    return;
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (const int64_t at : {int64_t{0}, bytes - kPiece})
      std::memcpy(to + row * to_stride + at, from + row * from_stride + at, kPiece);
  }
}

}  // namespace

void copy_rows(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride, int64_t rows,
               int64_t bytes) {
  static constexpr std::array kShort{copy_short_rows<1>,  copy_short_rows<2>,  copy_short_rows<4>,
                                     copy_short_rows<8>,  copy_short_rows<16>, copy_short_rows<32>,
                                     copy_short_rows<64>, copy_short_rows<128>};
  if (bytes == 0) return;
  if (const size_t power = std::bit_width<uint64_t>(bytes) - 1; power < kShort.size())
    return kShort[power](from, from_stride, to, to_stride, rows, bytes);
  for (int64_t row = 0; row < rows; ++row) std::memcpy(to + row * to_stride, from + row * from_stride, bytes);
}

}  // namespace graven::dnn::cpu
