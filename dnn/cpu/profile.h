#pragma once

#include <cmath>
#include <cstdint>
#include <string>

namespace graven::dnn::cpu {

// What the choice of kernels goes by: facts about the processor, and thresholds that were found by timing.
// Only the families' select.cpp files read the thresholds.
struct CpuProfile {
  std::string name, instruction_set;
  int threads = 1;
  int64_t float_lanes = 1;
  int64_t l2_bytes = 0;  // Per core.
  bool has_vnni = false;
  // The time of the sparse micro-kernel on an operand that is half zeros, over that of the tiles. It is timed
  // once in each process, and infinite for an instruction set without that kernel.
  double sparse_gemm_time = INFINITY;

  // When a region of nodes is better left apart.
  struct Loops {
    int64_t few_tiles = 8;  // So few take no longer than the steps that they replace.
    int64_t least_tile_points = 128;
    int64_t least_gathered_points = 1024;
    int64_t least_run = 8;  // Of neighbouring elements.
    // In additions for each element. Storing a value and loading it again takes less than so many.
    int64_t most_repeated_work = 6;
    int64_t function_work = 4;
  } loops;

  struct Gemm {
    int64_t most_gemv_m = 2;  // So few rows wait for B, which memory serves faster as several streams.
    int64_t least_gemv_n = 32;
    double most_sparse_time = 0.95;
    int64_t least_sparse_m = 16;  // Fewer rows do not repay bringing B into the first-level cache.
    int64_t least_sparse_n = 64;
    int64_t least_sparse_run = 48;  // Of neighbouring terms.
    int64_t most_unpacked_m = 16;   // More rows repay packing a B that is not a constant.
    int64_t most_narrow_n = 256;
    int64_t most_short_dots = 64;  // In one matrix.
    int64_t least_dot_k = 32;      // Shorter dot products spend their time on adding up lanes.
  } gemm;

  // Costs are in multiply-adds.
  struct Convolution {
    int64_t weight_fetch_cost = 14;
    double transform_cost = 10;           // Of one of Winograd's points, per channel.
    int64_t filter_transform_cost = 120;  // In registers, per pair of channels.
    double sparse_share = 0.8;        // What skipping the zeros of a ReLU leaves of the direct method's time.
    int64_t most_planar_outputs = 4;  // So few channels would leave most of a tile's lanes empty.
    int64_t most_planar_transposed_outputs = 8;
    int64_t least_planar_width = 16;
    int64_t most_dot_outputs = 3;  // As many as a tile of dot products has rows.
    int64_t most_dot_taps = 16;    // More repay making planes of the input.
    int64_t least_dot_width = 24;  // Each pixel at a border is taken alone.
    // In a run of neighbouring terms, which must repay adding up the lanes, and a partial vector at its end.
    int64_t least_dot_vectors = 2, least_ragged_dot_vectors = 6;
  } convolution;

  struct Quantized {
    int64_t least_winograd_channels = 32;
    int64_t least_winograd_extent = 6;
    double most_saturating_pairs = 0.008;  // As a share of the weights. Each makes a slow word in its panel.
  } quantized;

  struct Narrow {
    int64_t most_gemv_m = 8;  // More rows repay widening the weights to panels.
  } narrow;

  struct Attention {
    int64_t most_unpacked_rows = 16;  // More queries of one key head repay packing its keys and values.
  } attention;

  // Sizes are shares of the second-level cache.
  struct Fused {
    double least_separable_link = 0.5;
    double least_joined_input = 0.25;
    double least_elemwise_input = 1;
    double most_line_filter = 0.25;  // It must stay in the cache from line to line.
    int64_t least_line_pixels = 24;  // Shorter lines leave register tiles partly empty.
    int64_t most_line_channels = 4;  // With more, a window gains from Winograd's method.
    int64_t most_planar_terms = 64;  // With more, transposing the result takes little of the time.
    int64_t least_gated_pixels =
        16;  // Per output channel and thread, each of which scales a filter of its own.
  } fused;
};

}  // namespace graven::dnn::cpu
