#pragma once

#include <string_view>

// Messages go to standard error. GRAVEN_LOG sets the level: debug, info, warning (the default) or off.
namespace graven::log {

void debug(std::string_view message);
void info(std::string_view message);
void warning(std::string_view message);

}  // namespace graven::log
