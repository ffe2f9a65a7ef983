#pragma once

#include "dnn/algorithm.h"
#include "dnn/range.h"

// The portable kernels on the CPU.
namespace graven::dnn::portable {

// On one thread, in double.
Algorithms reference_algorithms();

struct Operands;
struct Launch;
// On this thread.
void run_items(const Launch& launch, const Operands& operands, bool in_double, Range items);

// Runs all items of a launch.
using Launcher = void (*)(const Launch& launch, const Operands& operands, bool in_double, Stream& stream);
KernelPtr create_on_host(const Problem& problem, Launcher launcher);

[[noreturn]] void refuse_index(int64_t index, int64_t extent);

}  // namespace graven::dnn::portable
