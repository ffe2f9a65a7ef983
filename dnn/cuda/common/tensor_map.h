#pragma once

#include <cuda.h>

#include <array>

#include "dnn/math/attention.h"
#include "dnn/math/window.h"

// How TMA finds a tile of an NHWC image of 16-bit floats: pixels of 64 channels, with zeros beyond
// the image.
namespace graven::dnn::cuda {

// The pixels in order.
CUtensorMap map_rows(const void* x, int64_t pixels, int64_t channels, int64_t pixel_stride, int rows);

// Rows of one head of an operand of attention, whose `extents` are its batch, heads, rows and their size.
CUtensorMap map_heads(const void* x, const HeadRows& strides, const std::array<int64_t, 4>& extents,
                      int rows);

// One tap of successive windows. The pixels of a row of x are `pixel_stride` elements apart, and so may
// overlap. A volume has a fifth axis. So has an image of several groups: those are its batch and the samples
// its depth, so that a box ends with the channels of its group.
bool can_map_windows(const WindowGeometry& geometry);
CUtensorMap map_windows(const void* x, const WindowGeometry& geometry, int64_t pixel_stride,
                        int64_t row_stride, int rows);

}  // namespace graven::dnn::cuda
