#pragma once

#include "cli/commands.h"
#include "cli/json.h"

namespace graven::cli {

// All that `inspect` knows of a file. docs/inspecting.md lists the keys.
Json summarize(const Arguments& arguments);

// Of one of its inputs or outputs, as in "float32[batch, 10]".
std::string type_of(const Json& port);

}  // namespace graven::cli
