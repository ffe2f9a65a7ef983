#include "base/log.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>

#include "base/text.h"

namespace graven::log {
namespace {

// Any other value of GRAVEN_LOG turns logging off.
constexpr std::array<std::string_view, 3> kLevels{"debug", "info", "warning"};

void write(std::string_view level, std::string_view message) {
  const char* given = std::getenv("GRAVEN_LOG");
  const std::string_view least = given != nullptr ? given : "warning";
  if (std::ranges::find(kLevels, level) < std::ranges::find(kLevels, least)) return;
  std::fprintf(stderr, "graven: %s: %s\n", std::string(level).c_str(), printable(message).c_str());
}

}  // namespace

void debug(std::string_view message) {
  write("debug", message);
}

void info(std::string_view message) {
  write("info", message);
}

void warning(std::string_view message) {
  write("warning", message);
}

}  // namespace graven::log
