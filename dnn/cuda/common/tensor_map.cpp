#include "dnn/cuda/common/tensor_map.h"

#include "base/error.h"
#include "dnn/cuda/driver.h"

namespace graven::dnn::cuda {
namespace {

constexpr int64_t kElementBytes = 2;
constexpr int kBoxChannels = 64;  // They fill a swizzled row of 128 bytes.

auto* tiled_encoder() {
  static auto* const function = driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  return function;
}

template <class Encode, class... Args>
CUtensorMap encode(Encode function, cuuint32_t rank, const void* x, Args... args) {
  CUtensorMap map{};
  const CUresult status = function(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, rank, const_cast<void*>(x), args...,
                                   CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                   CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  require(status == CUDA_SUCCESS, "CUDA failed while describing a tensor: error {}",
          static_cast<int>(status));
  return map;
}

template <class T, class... Values>
std::array<T, sizeof...(Values)> list(Values... values) {
  return {static_cast<T>(values)...};
}

// From the image's last pixel to the corner of the last window.
int64_t last_corner(const WindowAxis& axis) {
  return axis.source(axis.out - 1, 0) + 1 - axis.in;
}

bool maps_five_axes(const WindowGeometry& g) {
  return g.groups > 1 || !is_planar(g);
}

}  // namespace

CUtensorMap map_rows(const void* x, int64_t pixels, int64_t channels, int64_t pixel_stride, int rows) {
  return encode(tiled_encoder(), 2, x, list<cuuint64_t>(channels, pixels).data(),
                list<cuuint64_t>(pixel_stride * kElementBytes).data(),
                list<cuuint32_t>(kBoxChannels, rows).data(), list<cuuint32_t>(1, 1).data());
}

CUtensorMap map_heads(const void* x, const HeadRows& strides, const std::array<int64_t, 4>& extents,
                      int rows) {
  const auto [batch, heads, length, size] = extents;
  return encode(tiled_encoder(), 4, static_cast<const char*>(x) + strides.start * kElementBytes,
                list<cuuint64_t>(size, length, heads, batch).data(),
                list<cuuint64_t>(strides.row * kElementBytes, strides.head * kElementBytes,
                                 strides.sample * kElementBytes)
                    .data(),
                list<cuuint32_t>(kBoxChannels, rows, 1, 1).data(), list<cuuint32_t>(1, 1, 1, 1).data());
}

bool can_map_windows(const WindowGeometry& g) {
  // The spatial axes share 16 bits, for their corners and for their taps.
  const int64_t limit = maps_five_axes(g) ? 16 : 128;
  const auto fits = [&](const WindowAxis& axis) {
    return axis.stride <= 8 && axis.pad_begin < limit && std::abs(last_corner(axis)) < limit &&
           (axis.taps - 1) * axis.dilation < limit;
  };
  return fits(g.depth) && fits(g.height) && fits(g.width) && (g.groups == 1 || is_planar(g));
}

CUtensorMap map_windows(const void* x, const WindowGeometry& g, int64_t pixel_stride, int64_t row_stride,
                        int rows) {
  static auto* const function = driver_function<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col");
  const bool is_volume = !is_planar(g);
  const int64_t row_bytes = row_stride * kElementBytes;
  const int64_t plane_bytes = g.height.in * row_bytes;
  // With four axes, the last entry of each list is not read.
  return encode(function, maps_five_axes(g) ? 5 : 4, x,
                list<cuuint64_t>(g.group_inputs(), g.width.in, g.height.in, is_volume ? g.depth.in : g.batch,
                                 is_volume ? g.batch : g.groups)
                    .data(),
                list<cuuint64_t>(pixel_stride * kElementBytes, row_bytes, plane_bytes,
                                 is_volume ? g.depth.in * plane_bytes : g.group_inputs() * kElementBytes)
                    .data(),
                list<int>(-g.width.pad_begin, -g.height.pad_begin, -g.depth.pad_begin).data(),
                list<int>(last_corner(g.width), last_corner(g.height), last_corner(g.depth)).data(),
                kBoxChannels, rows,
                list<cuuint32_t>(1, g.width.stride, g.height.stride, g.depth.stride, 1).data());
}

}  // namespace graven::dnn::cuda
