// The parts of fmt that its shared library would provide, so that a deployed program needs none.
#define FMT_HEADER_ONLY
#include <fmt/format.h>

namespace graven::lite {

using Format = std::string (*)(fmt::string_view pattern, fmt::format_args arguments);

// Taking its address makes the compiler emit vformat and what that calls, for the other files to link with.
Format use_fmt() {
  return &fmt::vformat;
}

}  // namespace graven::lite
