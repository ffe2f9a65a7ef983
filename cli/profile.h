#pragma once

#include "base/atomic_file.h"
#include "cli/json.h"
#include "runtime/context.h"

// Where the time of a run goes, step by step.
namespace graven::cli {

// Steps are timed inside whole runs, so each meets the caches as it does in use.
Json profile(runtime::Context& context, double seconds, FunctionRef<void()> get_ready);

void print_profile(const Json& nodes);

// Chrome's trace event format: the median times, end to end.
void write_trace(const Json& nodes, AtomicFile& file);

}  // namespace graven::cli
