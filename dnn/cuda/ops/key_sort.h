#pragma once

#include "dnn/cuda/queue.h"

namespace graven::dnn::cuda {

// Finds the `kept` largest keys of each line, in descending order. No key is 0. Blocks sort chunks of the
// lines in shared memory, and further launches merge several sorted runs at a time.
struct KeySort {
  int64_t lines, length, kept;

  struct Sorted {
    const uint64_t* keys;
    int64_t stride;  // Between lines.
  };

  int64_t workspace_bytes() const;
  // The keys lie at the start of the workspace, line after line.
  Sorted run(const Queue& queue, void* workspace) const;
};

}  // namespace graven::dnn::cuda
