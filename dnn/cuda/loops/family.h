#pragma once

#include "dnn/kernel_table.h"

// Fused loops, which are generated, and the strided copies and reductions that other families call.
namespace graven::dnn::cuda {

// For a region, and for a node by itself.
FusionRules loop_rules();
Algorithms loop_algorithms();
Preference select_loop(const Problem& problem);

}  // namespace graven::dnn::cuda
