#pragma once

#include <cstdint>

namespace graven::dnn::cpu::simd {

// Sums over `terms` rows of `count` floats.
struct RowSums {
  // out[i] = the sum of rows[t][i] * weights[t]
  void (*weighted)(const float* const* rows, const float* weights, int64_t terms, float* out, int64_t count);
  // out[i] = the sum of rows[t][i] * factors[t][i]
  void (*products)(const float* const* rows, const float* const* factors, int64_t terms, float* out,
                   int64_t count);
};

RowSums row_sums();

}  // namespace graven::dnn::cpu::simd
