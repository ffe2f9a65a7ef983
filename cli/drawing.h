#pragma once

#include "cli/json.h"

// A model's summary as a picture. Whatever its names hold, they stay text.
namespace graven::cli {

// For Graphviz.
std::string to_dot(const Json& nested);
// One page that loads nothing else.
std::string to_html(const Json& summary);

}  // namespace graven::cli
