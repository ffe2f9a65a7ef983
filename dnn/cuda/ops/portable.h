#pragma once

#include "dnn/cuda/queue.h"
#include "dnn/portable/functors.h"
#include "dnn/portable/io.h"

namespace graven::dnn::cuda {

void run(const Queue& queue, const portable::Functor& functor, int64_t items,
         const portable::Operands& operands, bool in_double);

}  // namespace graven::dnn::cuda
