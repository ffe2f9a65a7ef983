#include "dnn/plugin.h"

namespace graven::dnn {

std::string_view packer_fingerprint() {
  return GRAVEN_PACKER_FINGERPRINT;
}

const char* plugin_interface() {
#if defined(_LIBCPP_VERSION)
  return GRAVEN_PLUGIN_INTERFACE " libc++";
#elif _GLIBCXX_USE_CXX11_ABI && !defined(_GLIBCXX_DEBUG)
  return GRAVEN_PLUGIN_INTERFACE " libstdc++";
#else
  return GRAVEN_PLUGIN_INTERFACE " libstdc++ (old or debug ABI)";
#endif
}

}  // namespace graven::dnn
