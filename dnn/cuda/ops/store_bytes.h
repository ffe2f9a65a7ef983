#pragma once

#include <span>

#include "dnn/cuda/queue.h"

namespace graven::dnn::cuda {

// For a few bytes. They travel as a kernel's argument, so nothing is allocated or waited for.
void store_bytes(const Queue& queue, void* to, std::span<const std::byte> bytes);

}  // namespace graven::dnn::cuda
