#pragma once

#include <cstdint>

// Kernels on pixels whose channels are contiguous, with a value per channel for everything else.
namespace graven::dnn::cpu::simd {

struct CentredPixels {
  const float* first;
  int64_t stride;
  const float* centre = nullptr;  // Subtracted from each pixel, unless null.
};

struct ChannelKernels {
  // sums += the sum over the pixels of a * b.
  void (*add_products)(const CentredPixels& a, const CentredPixels& b, int64_t pixels, int64_t channels,
                       float* sums);
  // out = a * a_scale + shift, plus b * b_scale unless b is null. `out` is dense, and may be a or b.
  void (*combine)(const CentredPixels& a, const float* a_scale, const float* b, const float* b_scale,
                  const float* shift, int64_t pixels, int64_t channels, float* out);
};

const ChannelKernels& channel_kernels();

}  // namespace graven::dnn::cpu::simd
