#pragma once

#include <cstdint>
#include "dnn/cuda/queue.h"

namespace graven::dnn::cuda {

// What the choice of kernels goes by: facts about the card, and thresholds that were found by timing on
// Hopper. Only the families' select.cpp files read the thresholds.
struct GpuProfile {
  Hardware hardware;

  // K counts in steps of 64, and a wave is one 64x64 tile for each multiprocessor.
  struct Gemm {
    int64_t few_steps = 4, deep_steps = 8, very_deep_steps = 16;
    int64_t few_waves = 2, many_waves = 16;
    int64_t wide_n = 1024;
    int64_t most_dot_rows = 4;
    int64_t least_group = 12, least_float32_group = 4;  // Channels.
    int least_narrow_split_k = 4;                       // Below it, a very deep GEMM takes wider tiles.
    int64_t least_ping_pong_work = 20;                  // Steps of 128x128 tiles per multiprocessor.
    int64_t least_library_n = 256, least_library_volume_n = 64;
    int64_t least_library_float32_side = 768;  // Of both K and N.
    int64_t least_library_steps = 12, most_split_steps = 64;
    int64_t least_library_work = 64;          // Steps of 64x32 tiles per multiprocessor.
    int64_t least_library_volume_work = 128;  // Likewise, of 64x64 tiles.
  } gemm;

  struct Convolution {
    // Outputs per multiprocessor, of a depthwise convolution.
    int64_t least_medium_outputs = 1000, least_strip_outputs = 10000;
    // With fewer, the transforms cost more than the GEMMs save.
    int64_t least_winograd_channels = 32, least_winograd_tiles = 32;
    // From which it also beats split floats on tensor cores.
    int64_t deep_winograd_channels = 128, many_winograd_tiles = 200;
    // Each element of the windows must be used often enough to pay for writing it.
    int64_t least_im2col_channels = 64, least_im2col_pixels = 1024;
    int64_t most_staged_bytes = int64_t{1} << 30;
  } convolution;

  // Channels are those of a group.
  struct Halo {
    int64_t few_channels = 16, some_channels = 32, most_outputs = 64, most_inputs = 128;
    int64_t least_dense_taps = 7, few_taps = 9, many_taps = 25;
    int64_t many_outputs = 10000;  // Per multiprocessor.
  } halo;

  // A selection is a row of x with one of its matrices.
  struct Grouped {
    int64_t few_selections = 8, groups_per_selection = 2;  // Then few of them share a matrix.
    int64_t few_rows_of_codes = 4, least_tall_rows = 256;  // Of the average matrix.
  } grouped;

  int64_t least_tall_integer_tiles = 2;  // Of 128 rows, per multiprocessor.
  int64_t least_staged_scores = 1 << 11;
  int64_t least_sm90_queries = 65;              // With fewer, a block's second warpgroup idles.
  int64_t many_keys = 512, least_queries = 16;  // The second is per multiprocessor, over all heads.

  // Of the lines of a TopK, a cumulative sum or a scatter.
  struct Serial {
    int64_t longest = 24;               // For one thread, unless there are so many lines
    int64_t least_lines = 256;          // per multiprocessor.
    int64_t longest_for_passes = 8192;  // By one block.
  } serial;

  // Each sample has a few multiprocessors at most, and reads all the weights.
  struct SqueezeExcite {
    int64_t most_elements = 1 << 20, most_weights = 1 << 18;
  } squeeze_excite;
};

}  // namespace graven::dnn::cuda
