#pragma once

#include "dnn/cuda/queue.h"
#include "dnn/math/indexer.h"
#include "schema/activation.h"

namespace graven::dnn::cuda {

struct Activation {
  schema::ActivationKind kind = schema::ActivationKind::Identity;
  double alpha = 0, beta = 0;
};

// activation(sum + bias[channel] + z[position]). Either tensor may be null.
struct Epilogue {
  const void* bias = nullptr;
  const void* z = nullptr;
  Activation activation;
};

// The epilogue as a pass of its own over y, with a bias that may broadcast in any way.
struct EpiloguePass {
  DType dtype;
  int64_t count;
  Indexer bias_at;
  Epilogue epilogue;
  void* y;
};

void run(const Queue& queue, const EpiloguePass& pass);

}  // namespace graven::dnn::cuda
