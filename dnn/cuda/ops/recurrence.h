#pragma once

#include "dnn/cuda/queue.h"
#include "dnn/portable/io.h"
#include "dnn/portable/recurrence.h"

namespace graven::dnn::cuda {

// All steps of a recurrence in one launch. A block keeps the weights of a few cells in shared memory, and
// the blocks hand each other the hidden state through the second-level cache.
struct PersistentRecurrence {
  static constexpr int kThreads = 256;
  static constexpr int kSamples = 4;  // A group of lanes computes one cell of so many.

  portable::Recurrence layer;
  bool reverse;
  int lanes;           // Of a group.
  int cells, samples;  // Of a block.
  int padded_size;     // A vector for each lane goes into it without a rest.
  int blocks_across, blocks_down;

  int64_t shared_bytes() const {
    return (layer.gates * cells + samples) * padded_size * int64_t{sizeof(float)};
  }
  int64_t workspace_words() const { return 2 * layer.batch * layer.size; }  // Of 8 bytes.
};

void run(const Queue& queue, const PersistentRecurrence& recurrence, const portable::Operands& operands);

}  // namespace graven::dnn::cuda
