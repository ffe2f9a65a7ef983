#pragma once

#include <cstddef>

#include "dnn/cuda/common/epilogue.h"

namespace graven::dnn::cuda {

enum class WeightFormat : uint8_t { Float16, BFloat16, Int4, Int8 };

// Of float32, float16 or bfloat16.
struct Floats {
  const void* data = nullptr;
  DType dtype = DType::Float32;
};

// A few rows of x, perhaps normalised first, times up to three matrices that are stored as (n, k).
//
// A block takes a few tiles of 16 rows of the matrices. A warp takes one tile, or a share of it, in steps of
// 64 bytes of a row.
struct Gemv {
  static constexpr int kWarps = 16, kTileRows = 16, kStepBytes = 64;
  static constexpr int kStages = 2;       // The steps that each warp has on their way.
  static constexpr int kGroupCodes = 32;  // So many neighbouring codes must have one scale.
  static constexpr int kMostMatrices = 3;
  static constexpr int kMostColumns = 8;  // Of the tensor cores' other operand: the pieces of the rows of x.
  static constexpr int kScratchFloats = kMostColumns + 3 * kWarps;

  struct Matrix {
    int n;
    const std::byte* weights;
    // These are packed as (tiles, steps, 8 rows, groups of a step, 2): a row, then the one 8 below it.
    const std::byte *scales, *zero_points;
    Epilogue epilogue;
    void* y;
  };
  struct Norm {
    enum class Kind : uint8_t { None, Rms, Centered };

    Kind kind = Kind::None;
    float epsilon = 0;
    Floats gamma, beta;  // Either may be null.
  };

  constexpr int bits() const {
    return format == WeightFormat::Int4 ? 4 : format == WeightFormat::Int8 ? 8 : 16;
  }
  constexpr int step_weights() const { return kStepBytes * 8 / bits(); }
  constexpr int step_groups() const { return bits() == 16 ? 0 : step_weights() / kGroupCodes; }
  constexpr int steps() const { return (row_bytes + kStepBytes - 1) / kStepBytes; }

  // What a block keeps in shared memory, in this order: each warp's steps, the pieces of x, the sums of each
  // warp's sums, and the scratch for staging x.
  constexpr int slot_bytes() const { return kTileRows * (kStepBytes + step_groups() * (scale_bytes + 1)); }
  constexpr int ring_bytes() const { return kWarps * kStages * slot_bytes(); }
  constexpr int piece_bytes() const { return steps() * step_weights() * 2 + kVectorBytes; }
  constexpr int columns() const { return rows_per_block * pieces; }
  constexpr int sums() const { return kWarps * columns() * kTileRows; }
  constexpr int shared_bytes() const {
    return ring_bytes() + columns() * piece_bytes() +
           (sums() + kScratchFloats) * static_cast<int>(sizeof(float));
  }

  WeightFormat format;
  DType dtype;  // Of the results and their epilogues.
  int m, k, row_bytes;
  int scale_bytes;
  // The tensor cores multiply 16-bit floats. Any other x is the sum of so many of those.
  int pieces;
  int rows_per_block;
  Floats x;
  Norm norm;
  int matrix_count;
  bool is_gated;  // Then there are two matrices, and only the product of their results is stored.
  Matrix matrices[kMostMatrices];
};

void run(const Queue& queue, const Gemv& gemv);

}  // namespace graven::dnn::cuda
