#include "base/text.h"

#include <bit>
#include <cstdint>

namespace graven {
namespace {

// Controls, and the marks that break lines or reorder the text around them.
bool steers_display(uint32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || code == 0x61c || code == 0x200e || code == 0x200f ||
         (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

// The bytes of the first character, or 0 if it is not valid UTF-8 or not plain text.
size_t plain_length(std::string_view text) {
  const auto first = static_cast<uint8_t>(text[0]);
  const size_t length = std::countl_one(first);
  if (length == 0) return steers_display(first) ? 0 : 1;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  uint32_t code = first & (0x7fU >> length);
  for (char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  constexpr uint32_t kLeast[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool is_valid = code >= kLeast[length] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
  return is_valid && !steers_display(code) ? length : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = plain_length(text);
    result += length > 0 ? text.substr(0, length) : fmt::format("\\x{:02x}", static_cast<uint8_t>(text[0]));
    text.remove_prefix(length > 0 ? length : 1);
  }
  return result;
}

std::string printable_lines(std::string_view text) {
  std::string result;
  for (size_t end = 0; (end = text.find('\n')) != text.npos; text.remove_prefix(end + 1))
    result += printable(text.substr(0, end)) + "\n  ";
  return result + printable(text);
}

}  // namespace graven
