#pragma once

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/narrow/strips.h"

namespace graven::dnn::cpu {

// The rows of x as the tiles of strips read them: as they are, padded with zeros to whole groups, or rounded.
class TileRows {
 public:
  // Without `integers`, they stay float32.
  TileRows(const Problem& problem, const simd::Strips& b, const simd::IntegerStripKernels* integers,
           WorkspaceLayout& workspace);

  int64_t row_bytes() const { return row_bytes_; }
  // Once in a run, since it may copy them.
  const std::byte* get(const Call& call) const;

 private:
  bool are_copied() const { return integers_ != nullptr || k_ != depth_; }

  const simd::IntegerStripKernels* integers_;
  int64_t k_, m_, depth_, group_size_, row_bytes_;
  WorkspaceLayout::Part<std::byte> copies_;
};

}  // namespace graven::dnn::cpu
