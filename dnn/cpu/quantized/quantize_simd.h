#pragma once

#include <cstdint>

#include "dnn/cpu/simd/activation.h"
#include "dnn/math/requantization.h"

// Rows of 8-bit integers: to them, from them, and across them. Kernels compute on unsigned bytes, so they
// take a `flip` to xor each byte with, which adds 128 to signed ones.
namespace graven::dnn::cpu::simd {

constexpr uint8_t flip_for(schema::DType dtype) {
  return dtype == schema::DType::Int8 ? 0x80 : 0;
}

// The zero point of flipped bytes.
inline uint8_t unsigned_zero_point(const math::Grid& grid) {
  return static_cast<uint8_t>(-grid.low);
}

// Rows of sums have room for a whole number of vectors, on any target, if their length is a multiple of this.
inline constexpr int64_t kMostLanes = 16;

inline constexpr int kByteValues = 256;

// Sums on their way to a block of y.
struct SumBlock {
  int32_t* sums;  // May be overwritten.
  int64_t sum_stride, rows, columns;
  float scale;

  // Per column, for sums of products with weights, and else null. The first is null also if the zero point
  // was taken from the flipped bytes.
  const int32_t* weight_sums = nullptr;
  const float* weight_scales = nullptr;
  const int32_t* bias = nullptr;

  const float* float_bias = nullptr;  // Per column, added before z.
  const void* z = nullptr;
  void* y = nullptr;
  int64_t stride;  // Of both.
};

// Rows of `channels` bytes, to be combined channel by channel.
struct BytePixels {
  const uint8_t* const* pixels;
  int64_t count, channels;
  uint8_t flip;
};

struct QuantizeKernels {
  // For steps from two rows of bytes to a third, that neither round in between nor do more than clamp.
  void (*add_bytes)(const math::Requantization& steps, const Activation& activation, const uint8_t* x,
                    const uint8_t* z, int64_t count, uint8_t* y);
  // `activation` stands for that of `steps`.
  void (*requantize)(const math::Requantization& steps, const Activation& activation, const SumBlock& block);
  // It may work in place.
  void (*copy_flipped)(const uint8_t* from, int64_t count, uint8_t flip, uint8_t* to);
  void (*sum_of_pixels)(const BytePixels& pixels, int32_t start, int32_t* sums);
  // The table has kByteValues entries.
  void (*look_up)(const uint8_t* table, const uint8_t* x, int64_t count, uint8_t* y);
};

const QuantizeKernels& quantize_kernels();

}  // namespace graven::dnn::cpu::simd
