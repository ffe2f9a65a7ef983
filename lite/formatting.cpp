// The parts of fmt that its shared library would provide, so that a deployed program needs none. This file is
// compiled without inlining, which leaves them as functions that the other files can call.
#define FMT_HEADER_ONLY
#include <fmt/format.h>

namespace graven::lite {

std::string use_fmt(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

}  // namespace graven::lite
