#pragma once

#include <cuda.h>

#include <optional>

#include "dnn/cuda/common/epilogue.h"
#include "dnn/math/window.h"

namespace graven::dnn::cuda {

inline constexpr int kGemmStepK = 64, kMaxTileN = 128, kMaxSplitK = 8;
// The rows of a tile with `factors` belong to no more samples than this.
inline constexpr int kScaledSamples = 8, kScaledTileM = 64;
inline constexpr int kGluRun = 4;

enum class GemmSchedule {
  Blocks,             // Several to a multiprocessor.
  PingPong,           // One, whose two warpgroups take turns. Only for 128x128.
  MulticastPingPong,  // Two such share their rows, and each copies half of them. Only for pointwise GEMMs.
};

// A block computes `m` output pixels of `n` channels at a time.
struct GemmTiling {
  int m, n;         // 64 or 128; 32, 64 or 128.
  int split_k = 1;  // So many blocks share the K of a tile. Only for tiles of 64x32 and 64x64.
  GemmSchedule schedule = GemmSchedule::Blocks;

  bool operator==(const GemmTiling&) const = default;
  constexpr int multicast_blocks() const { return schedule == GemmSchedule::MulticastPingPong ? 2 : 1; }
};

// What a block copies of x for one step: rows of pixels, or one tap of their windows by a map of four or five
// axes.
enum class GemmRows { Pixels, ImageWindows, VolumeWindows, GroupWindows };

// An NHWC convolution of 16-bit floats as a GEMM on Hopper's tensor cores. A step of its K is up to 64
// channels of one tap. The output channels of a group are a multiple of 8.
struct ImplicitGemm {
  DType dtype;
  CUtensorMap x;
  GemmRows rows;
  WindowGeometry geometry;
  GemmTiling tiling;
  Epilogue epilogue;
  bool has_constant_bias;
  const void*
      w;  // For each step, the filters of each group, padded to a multiple of kMaxTileN; see packed_position.
  void* y;
  int64_t y_stride;  // Of a pixel.
  // A row of factors for each sample's channels of x, kScaledSamples at a time. Only for pointwise float16
  // tiles of kScaledTileM.
  std::optional<CUtensorMap> factors;
  // Filters come in runs of kGluRun gates and kGluRun values, and y has half as many channels: each activated
  // gate times its value.
  bool is_glu;
};

// Where a weight lies among the filters of its step. Rows are swizzled as in shared memory, and so ordered
// that the columns which the tensor cores leave with one thread are 8 neighbouring channels.
constexpr int64_t packed_position(int64_t filter, int64_t k) {
  const int64_t row = filter / 32 * 32 + filter % 8 / 2 * 8 + filter % 32 / 8 * 2 + filter % 2;
  return row * kGemmStepK + (k ^ row % 8 * 8);
}

void run_blocks(const Queue& queue, const ImplicitGemm& gemm);
void run_ping_pong(const Queue& queue, const ImplicitGemm& gemm);

// Makes one pixel of each block of pixels that a stride spans, padding included, and fills its channels up
// with zeros.
struct SpaceToDepth {
  WindowGeometry from;  // The convolution as it is given.
  int height, width, channels;
  bool is_planar_float32;      // x is as a caller gives it, float32 and NCHW, and not yet narrow and NHWC.
  DType dtype = DType::UInt8;  // Of y.
  const void* x;
  void* y;
  std::optional<uint8_t> byte_padding;  // If set, x and y are bytes, and this stands for the zeros.
};

void run(const Queue& queue, const SpaceToDepth& repack);

}  // namespace graven::dnn::cuda
