#include "base/error.h"

namespace graven {

void throw_error(fmt::string_view format, fmt::format_args args) {
  throw Error(fmt::vformat(format, args));
}

}  // namespace graven

// Clang and GCC mangle this name differently, so a distribution's library does not have Clang's.
#if defined(__clang__) && FMT_VERSION / 100 == 901
#include <fmt/format.h>
template void fmt::detail::vformat_to(buffer<char>&, string_view, format_args, locale_ref);
#endif
