#pragma once

#include "dnn/cpu/profile.h"
#include "dnn/kernel_table.h"

// The CPU back end as a whole. Nothing else in this folder knows the families.
namespace graven::dnn::cpu {

// A build may leave out the portable kernels. Call this before anything that runs vector code.
void require_instruction_set();

KernelTable kernel_table();

// Of this processor, with the instruction set that its kernels use.
CpuProfile find_profile(int threads);

}  // namespace graven::dnn::cpu
