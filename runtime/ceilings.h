#pragma once

#include "dnn/device.h"

// What a GPU reaches at best, measured on the spot.
namespace graven::runtime {

// Bytes read plus bytes written per second, in a copy far larger than the caches.
double copy_rate(const dnn::Device& device, dnn::Stream& stream);

// FLOPs per second, in a large GEMM of this float type.
double gemm_rate(DType dtype, const dnn::Device& device, dnn::Stream& stream);

}  // namespace graven::runtime
