#pragma once

#include "dnn/device.h"

// The boundary to libgraven_cuda.so, which is loaded only when it is asked for.
namespace graven::dnn {

// The plug-in shares C++ types with its host, so the two must agree on this text: Graven's version, a hash of
// the shared headers and schemas, and the C++ library's ABI.
const char* plugin_interface();

struct Plugin {
  const char* interface;  // First in every version, and read before anything else.
  const Algorithms& (*algorithms)() noexcept;
  // Null on failure, with the cause in `error`.
  DevicePtr (*open)(int ordinal, const DeviceOptions& options, std::string& error) noexcept;
};

// The plug-in's one symbol: extern "C" const Plugin* graven_cuda_plugin_1().
inline constexpr const char* kPluginEntry = "graven_cuda_plugin_1";

DevicePtr open_cuda_device(const DeviceOptions& options);

}  // namespace graven::dnn
