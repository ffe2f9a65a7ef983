#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <cstdlib>

#include "base/fork_guard.h"
#include "base/text.h"

namespace graven::log {
namespace {

// Not in spdlog's registry, which belongs to the host program.
spdlog::logger make_logger() {
  spdlog::logger logger("graven", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger.set_pattern("graven: %l: %v");
  const char* level = std::getenv("GRAVEN_LOG");
  logger.set_level(level != nullptr ? spdlog::level::from_str(level) : spdlog::level::warn);
  return logger;
}

void write(spdlog::level::level_enum level, std::string_view message) {
  const ForkGuard guard;  // The sink has a mutex.
  static spdlog::logger logger = make_logger();
  if (logger.should_log(level)) logger.log(level, spdlog::string_view_t(printable(message)));
}

}  // namespace

void debug(std::string_view message) {
  write(spdlog::level::debug, message);
}

void info(std::string_view message) {
  write(spdlog::level::info, message);
}

void warning(std::string_view message) {
  write(spdlog::level::warn, message);
}

}  // namespace graven::log
