#pragma once

#include <unistd.h>

#include <cstdio>
#include <string>

#include "base/text.h"

namespace graven::cli {

// After each step, on standard error. A terminal sees one line that grows; a log sees a line per tenth.
inline void show_progress(std::string_view task, int64_t done, int64_t total) {
  constexpr int64_t kWidth = 40;
  const bool is_terminal = isatty(STDERR_FILENO) != 0;
  if (!is_terminal && done * 10 / total == (done - 1) * 10 / total) return;
  fmt::print(stderr, "{} [{:<{}}] {}/{}{}", task, std::string(done * kWidth / total, '#'), kWidth, done,
             total, is_terminal && done < total ? '\r' : '\n');
}

}  // namespace graven::cli
