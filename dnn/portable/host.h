#pragma once

#include "dnn/algorithm.h"

// The portable kernels on the CPU.
namespace graven::dnn::portable {

// On one thread, in double.
Algorithms reference_algorithms();
// On the thread pool, in float unless a tensor is float64.
Algorithms cpu_algorithms();

struct Operands;
struct Launch;
// On the thread pool.
void run_launch(const Launch& launch, const Operands& operands, bool in_double, Stream& stream);

[[noreturn]] void refuse_index(int64_t index, int64_t extent);

}  // namespace graven::dnn::portable
