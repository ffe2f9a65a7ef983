#pragma once

#include "base/policy.h"
#include "dnn/device.h"
#include "runtime/planning/tuning_records.h"

namespace graven::runtime {

struct Choice {
  const dnn::Algorithm* algorithm = nullptr;
  dnn::KernelPtr kernel;  // Not yet prepared.
};

// Empty if the algorithm cannot take the problem or the policy rules it out.
Choice candidate(const dnn::Algorithm& algorithm, const dnn::Problem& problem, const ExecutionPolicy& policy);

// Picks among the algorithms of the problem's device. Only Profile without Heuristic times anything.
Choice choose_algorithm(const dnn::Problem& problem, const ExecutionPolicy& policy, TuningRecords& records,
                        dnn::Stream& stream);

}  // namespace graven::runtime
