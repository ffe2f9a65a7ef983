#pragma once

#include <cstdint>

namespace graven::dnn::cpu {

// How a matrix product is computed: in register tiles, or as pairing.h or rowwise.h describe.
enum class Product : uint8_t { Plain, Paired, Rowwise };

}  // namespace graven::dnn::cpu
