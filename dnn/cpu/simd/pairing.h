#pragma once

#include <cstdint>

#include "dnn/cpu/simd/gemm.h"

// The steps of a paired product (see dnn/cpu/pairing.h), each on one chunk of depth.
namespace graven::dnn::cpu::simd {

inline constexpr int64_t kPairedStep = 8;  // Every depth is a multiple of it.
// The first terms of each whole period are taken in pairs.
inline constexpr int64_t kPairedPeriod = 16;
// A chunk of a panel then stays in the first-level cache.
inline constexpr int64_t kMostPairedDepth = 256;

// What each row of A and column of B comes with: minus the sum over its pairs, and what it was divided by.
// That is a power of two, or 0 if it holds only zeros.
enum Note { kPairsNote, kScaleNote, kNoteCount };

// A tile of the copy of A starts with its notes, which take a period each. It then holds a period of each row
// in turn.
constexpr int64_t paired_tile_size(int64_t rows, int64_t depth) {
  return (kNoteCount + (depth + kPairedPeriod - 1) / kPairedPeriod * rows) * kPairedPeriod;
}

struct PairingKernels {
  int64_t tile_rows, panel_width;
  // Scales `depth` rows of the panels in place, and gives what each row was divided by. The notes of a panel
  // lie as far from `notes` as it does from `rows`.
  void (*balance_panels)(float* rows, int64_t depth, int64_t panels, int64_t panel_stride, float* notes,
                         float* row_scales);
  // Copies A, from `begin` to `end` of its depth.
  void (*copy_rows)(const GemmBlock& block, int64_t begin, int64_t end, const float* row_scales, float* copy);
  // Its A is such a copy, its B is one panel, and b_next is given. The activation's function is left out.
  void (*multiply_panel)(const GemmBlock& block, const float* notes);
};

// Null but for x86 vectors: other processors add with their multipliers.
const PairingKernels* pairing_kernels();

}  // namespace graven::dnn::cpu::simd
