#pragma once

#include <string_view>

#include "base/tensor.h"

namespace graven::importer {

// The float32 values of bytes in one of GGUF's block formats, which is named as in "gguf:q4_0".
Tensor decode_gguf(std::string_view format, const Tensor& bytes, const Shape& shape);

}  // namespace graven::importer
