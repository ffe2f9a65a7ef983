#pragma once

#include "dnn/cuda/queue.h"
#include "dnn/math/indexer.h"
#include "schema/reduce.h"

namespace graven::dnn::cuda {

// Few results of many elements each would leave most of the chip idle, so they are reduced in parts.
int64_t parts_for(int64_t results, int64_t length, const Hardware& hardware);

// y[i] combines x[kept(i) + reduced(j)] over all j.
struct Reduction {
  DType dtype;
  schema::ReduceMode mode;
  Indexer kept, reduced;
  // With more than one part, each is reduced to the workspace by itself, and a second kernel joins them.
  int64_t parts = 1;
  const void* x;
  void* y;
  void* workspace;  // For `parts` results of 8 bytes per element of y.
};

void run(const Queue& queue, const Reduction& reduction);

}  // namespace graven::dnn::cuda
