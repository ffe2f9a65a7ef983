#pragma once

#include "dnn/cuda/queue.h"
#include "dnn/math/indexer.h"

namespace graven::dnn::cuda {

// to[to_at(i)] = from[from_at(i)]
struct StridedCopy {
  int element_bytes;
  Indexer from_at, to_at;
  const void* from;
  void* to;
};

void run(const Queue& queue, StridedCopy copy);

}  // namespace graven::dnn::cuda
