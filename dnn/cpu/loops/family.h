#pragma once

#include "dnn/kernel_table.h"

// Fused loops, which serve elementwise programs, casts, strided moves, reductions and norms; and scans.
namespace graven::dnn::cpu {

// A node by itself.
Algorithms loop_algorithms();
// Regions of nodes.
FusionRules loop_rules();

Algorithms scan_algorithms();

}  // namespace graven::dnn::cpu
