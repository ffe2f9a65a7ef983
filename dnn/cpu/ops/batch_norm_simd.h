#pragma once

#include <cstdint>

// Kernels on cells whose channels are contiguous, with a value per channel for everything else.
namespace graven::dnn::cpu::simd {

struct CentredCells {
  const float* first;
  int64_t stride;
  const float* centre = nullptr;  // Subtracted from each cell, unless null.
};

struct ChannelKernels {
  // sums += the sum over the cells of a * b.
  void (*add_products)(const CentredCells& a, const CentredCells& b, int64_t cells, int64_t channels,
                       float* sums);
  // out = a * a_scale + shift, plus b * b_scale unless b is null. `out` is dense, and may be a or b.
  void (*combine)(const CentredCells& a, const float* a_scale, const float* b, const float* b_scale,
                  const float* shift, int64_t cells, int64_t channels, float* out);
};

const ChannelKernels& channel_kernels();

}  // namespace graven::dnn::cpu::simd
