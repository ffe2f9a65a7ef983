#pragma once

#include <functional>

#include "dnn/algorithm.h"
#include "dnn/cuda/queue.h"
#include "dnn/portable/io.h"

namespace graven::dnn::cuda {

// What runs in place of the last launch of an operator's portable kernel.
struct LastLaunch {
  std::function<void(const Queue&, const portable::Operands&)> run;
  int64_t workspace_bytes = 0;
};

KernelPtr make_portable_kernel(const Problem& problem, LastLaunch last = {});

}  // namespace graven::dnn::cuda
