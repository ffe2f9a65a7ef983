#pragma once

#include "runtime/planning/algorithm_choice.h"

namespace graven::runtime {

// The rule's kernel, not yet prepared, or null if the parts had better run apart. As for an algorithm, only
// Profile without Heuristic times anything.
dnn::KernelPtr choose_fusion(const dnn::FusionRule& rule, const dnn::Fusion& fusion,
                             const ExecutionPolicy& policy, TuningRecords& records, dnn::Stream& stream);

}  // namespace graven::runtime
