#include "base/text.h"

#include "test/support/catch.h"

namespace graven::test {
namespace {

TEST_CASE("printable text keeps every script, and nothing that drives a terminal") {
  CHECK(printable("größe 图像 🙂") == "größe 图像 🙂");
  CHECK(printable("a\x1b[2J\n\x7f") == R"(a\x1b[2J\x0a\x7f)");
  CHECK(printable("\xc2\x9b \x9b") == R"(\xc2\x9b \x9b)");  // The one-character form of ESC [.
  CHECK(printable(std::string{'\xe2', '\x80', '\xae'}) == R"(\xe2\x80\xae)");  // Right to left.
  CHECK(printable("\xc0\xaf \xed\xa0\x80 \xe2\x82") == R"(\xc0\xaf \xed\xa0\x80 \xe2\x82)");
  CHECK(printable_lines("a\ngraven: b\r") == "a\n  graven: b\\x0d");
}

}  // namespace
}  // namespace graven::test
