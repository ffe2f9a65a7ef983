#pragma once

#include "schema/policy.h"

namespace graven {

using ExecutionPolicy = schema::ExecutionPolicyParam;
using schema::Strategy;

inline bool has(const ExecutionPolicy& policy, Strategy flag) {
  return (policy.strategy & flag) != Strategy::NONE;
}

inline bool same_policy(const ExecutionPolicy& a, const ExecutionPolicy& b) {
  return a.strategy == b.strategy && a.workspace_limit == b.workspace_limit;
}

}  // namespace graven
