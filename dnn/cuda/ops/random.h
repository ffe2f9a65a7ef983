#pragma once

#include "dnn/cuda/queue.h"

namespace graven::dnn::cuda {

// Copies the generator's two values, and counts the second up.
void draw_key(const Queue& queue, uint64_t* generator, uint64_t* key);

}  // namespace graven::dnn::cuda
