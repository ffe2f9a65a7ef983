#pragma once

#include <fmt/core.h>

#include <functional>
#include <string>
#include <string_view>

namespace graven {

// The items, each through `show`, with `separator` between them.
template <class Range, class Show = std::identity>
std::string join(const Range& items, std::string_view separator = ", ", Show show = {}) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    text += fmt::format("{}{}", first ? "" : separator, std::invoke(show, item));
    first = false;
  }
  return text;
}

// Valid UTF-8 on one line, with control characters escaped, so that a name from a model stays text.
std::string printable(std::string_view text);
// The same for a message of several lines. All but the first are indented, so that none passes for a message.
std::string printable_lines(std::string_view text);

// A base for fmt::formatter<T> that prints to_string(value).
struct ToStringFormatter {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  template <class T>
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", to_string(value));
  }
};

}  // namespace graven
