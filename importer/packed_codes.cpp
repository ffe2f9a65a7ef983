#include "importer/packed_codes.h"

namespace graven::importer {

Tensor unpack_codes(Bytes packed, int64_t bits, const TensorDesc& codes, int64_t rows) {
  const int64_t length = codes.count() == 0 ? 0 : codes.count() / rows;
  const int64_t row_bytes = ceil_div(length * bits, int64_t{8});
  require(std::ssize(packed) == rows * row_bytes, "{} codes of {} bits take {} bytes, not {}", codes.count(),
          bits, rows * row_bytes, packed.size());
  const int sign = codes.dtype == DType::Int8 ? 1 << (bits - 1) : 0;
  return Tensor::build(codes, [&](void* data) {
    auto* next = static_cast<uint8_t*>(data);
    for (int64_t start = 0; start < std::ssize(packed); start += row_bytes) {
      for (int64_t bit = 0; bit < length * bits; bit += bits) {
        const int code = (std::to_integer<int>(packed[start + bit / 8]) >> (bit % 8)) & ((1 << bits) - 1);
        *next++ = static_cast<uint8_t>((code ^ sign) - sign);
      }
    }
  });
}

Tensor pack_codes(const Tensor& codes, size_t axis, int64_t bits, int64_t block_size) {
  require(codes.count() > 0, "{} has no codes", codes.desc());
  const int64_t length = codes.shape()[axis];
  const int64_t stride = contiguous_strides(codes.shape())[axis];
  const TensorDesc packed{DType::UInt8,
                          {codes.count() / length, ceil_div(length, block_size), block_size * bits / 8}};
  const int64_t line_bytes = packed.shape[1] * packed.shape[2];
  const int raise = codes.dtype() == DType::Int8 ? 1 << (bits - 1) : 0;
  const auto* values = reinterpret_cast<const uint8_t*>(codes.data());
  return Tensor::build(packed, [&](void* data) {
    auto* bytes = static_cast<uint8_t*>(data);
    std::fill_n(bytes, packed.count(), 0);
    for (int64_t line = 0; line < packed.shape[0]; ++line, bytes += line_bytes) {
      const uint8_t* first = values + line / stride * length * stride + line % stride;
      for (int64_t i = 0; i < length; ++i) {
        const int code = (first[i * stride] + raise) & ((1 << bits) - 1);
        bytes[i * bits / 8] |= static_cast<uint8_t>(code << (i * bits % 8));
      }
    }
  });
}

}  // namespace graven::importer
