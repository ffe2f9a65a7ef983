#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <string_view>

namespace graven {

// A refused model, file or input. The message names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args args);

template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> format, const Args&... args) {
  throw_error(format, fmt::make_format_args(args...));
}

template <class... Args>
void require(bool condition, fmt::format_string<const Args&...> format, const Args&... args) {
  if (!condition) [[unlikely]] {
    throw_error(format, fmt::make_format_args(args...));
  }
}

// Runs `action`. An Error leaves it with `describe()` in front of its message.
template <class Describe, class Action>
decltype(auto) with_context(Describe&& describe, Action&& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail("{}: {}", describe(), error.what());
  }
}

}  // namespace graven
