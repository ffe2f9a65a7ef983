#pragma once

#include "dnn/device.h"

// The boundary to libgraven_cuda.so, which is loaded only when it is asked for.
namespace graven::dnn {

// The plug-in shares C++ types with its host, so the two must be of one version.
struct Plugin {
  const char* version;
  const Algorithms& (*algorithms)() noexcept;
  // Null on failure, with the cause in `error`.
  DevicePtr (*open)(int ordinal, bool tf32, std::string& error) noexcept;
};

// The plug-in's one symbol: extern "C" const Plugin* graven_cuda_plugin_1().
inline constexpr const char* kPluginEntry = "graven_cuda_plugin_1";

DevicePtr open_cuda_device(const DeviceOptions& options);

}  // namespace graven::dnn
