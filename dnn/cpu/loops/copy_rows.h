#pragma once

#include <cstddef>
#include <cstdint>

namespace graven::dnn::cpu {

// Faster than a memcpy for each row, if they are short. The strides are in bytes too.
void copy_rows(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride, int64_t rows,
               int64_t bytes);

}  // namespace graven::dnn::cpu
