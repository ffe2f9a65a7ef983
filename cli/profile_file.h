#pragma once

#include "cli/json.h"

namespace graven::cli {

// Gives the nodes of a summary their `ms` and `algorithm`, from a file that `bench --profile --json` has
// printed. With `is_source`, they are those of the model that the timed one was compiled from.
void add_times(Json& nodes, const std::string& path, bool is_source);

}  // namespace graven::cli
