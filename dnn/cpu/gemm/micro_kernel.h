#pragma once

#include <cstdint>

namespace graven::dnn::cpu {

// How a GEMM is computed: in register tiles, or as rowwise.h describes.
enum class Product : uint8_t { Plain, Rowwise };

}  // namespace graven::dnn::cpu
