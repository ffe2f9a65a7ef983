#pragma once

#include "dnn/cuda/narrow/widen.h"
#include "dnn/portable/io.h"

namespace graven::dnn::cuda {

// Each selection is a row of y: a row of x times the matrix of one group.
struct GroupedGemm {
  static constexpr int kLeastTileRows = 64;

  // The selections from `first` on in the order of their groups. It has none if `rows` is 0.
  struct Tile {
    int group, first, rows;
  };

  // However the selections fall, no more tiles are needed.
  constexpr int tiles(int tile_rows) const { return selections / tile_rows + groups; }
  // The tiles, and the selections in their order.
  constexpr int64_t workspace_bytes() const {
    return tiles(kLeastTileRows) * sizeof(Tile) + selections * sizeof(int);
  }

  DType dtype;  // float16, bfloat16 or float32.
  int selections, selections_per_row, groups;
  int n, k;  // k is a multiple of 8.
  const void* x;
  portable::Operand selected;  // The group of each selection.
  // The matrices are (n, k) and lie one below the other, as `dtype` or else as codes.
  const void* floats;
  QuantizedMatrix quantized;
  void* y;
};

// Reads a matrix once for each selection.
void multiply_each(const Queue& queue, const GroupedGemm& gemm);
// Sorts the selections by group, and multiplies them on tensor cores in tiles of 64 or 128 rows.
void multiply_tiles(const Queue& queue, const GroupedGemm& gemm, int tile_rows, void* workspace);

}  // namespace graven::dnn::cuda
