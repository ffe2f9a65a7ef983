#pragma once

#include "runtime/context.h"

namespace graven::compiler {

// For timing an entry point alone: gives sample values to the states that only another one writes. Their
// variable extents are 1.
void stand_in_for_kept_states(runtime::Context& context);

}  // namespace graven::compiler
