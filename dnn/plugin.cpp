#include "dnn/plugin.h"

#include <dlfcn.h>

#include <charconv>
#include <cstdlib>
#include <filesystem>

#include "base/fork_guard.h"
#include "base/log.h"

namespace graven::dnn {
namespace {

namespace fs = std::filesystem;

// Of the library or program that holds this code.
fs::path own_folder() {
  Dl_info info{};
  std::error_code error;
  const bool is_library = dladdr(reinterpret_cast<void*>(&own_folder), &info) != 0 &&
                          std::string_view(info.dli_fname).find(".so") != std::string_view::npos;
  return fs::canonical(is_library ? info.dli_fname : "/proc/self/exe", error).parent_path();
}

fs::path plugin_path() {
  if (const char* chosen = std::getenv("GRAVEN_CUDA_PLUGIN")) return chosen;
  const fs::path folder = own_folder();
  for (const char* relative : {".", "../lib", "../../lib"}) {
    const fs::path path = (folder / relative / "libgraven_cuda.so").lexically_normal();
    if (std::error_code error; fs::exists(path, error)) return path;
  }
  fail(
      "the CUDA plug-in libgraven_cuda.so is not in '{}' or the lib folder beside it; it is built by "
      "'scripts/build graven_cuda', which needs the CUDA Toolkit and cuDNN 9",
      folder.string());
}

// It is never unloaded: kernels and buffers may outlive their device.
const Plugin& load_plugin() {
  const std::string path = plugin_path();
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("cannot load the CUDA plug-in, which needs cuDNN 9 and cuBLAS: {}", dlerror());
  const auto entry = reinterpret_cast<const Plugin* (*)()>(dlsym(library, kPluginEntry));
  require(entry != nullptr, "'{}' is not the CUDA plug-in of Graven", path);
  require(
      std::string_view(entry()->interface) == plugin_interface(),
      "the CUDA plug-in '{}' is of another build: it has the interface '{}', but this Graven has '{}'; build "
      "both from the same source",
      path, entry()->interface, plugin_interface());
  return *entry();
}

const Plugin& plugin() {
  const ForkGuard guard;
  static const Plugin& loaded = load_plugin();
  return loaded;
}

int ordinal_of(std::string_view name) {
  if (name == "cuda") return 0;
  int ordinal = -1;
  const auto [rest, error] = std::from_chars(name.begin() + name.find(':') + 1, name.end(), ordinal);
  require(error == std::errc() && rest == name.end() && ordinal >= 0, "'{}' is not of the form cuda:N", name);
  return ordinal;
}

}  // namespace

DevicePtr open_cuda_device(const DeviceOptions& options) {
  const int ordinal = ordinal_of(options.name);
  std::string error;
  DevicePtr device = plugin().open(ordinal, options, error);
  require(device != nullptr, "cannot use device '{}': {}", options.name, error);
  return device;
}

std::vector<std::string_view> cuda_operators() {
  std::vector<std::string_view> names;
  try {
    for (const Algorithm& algorithm : plugin().algorithms()) names.push_back(algorithm.op);
  } catch (const Error& error) {
    log::info(error.what());
  }
  return names;
}

}  // namespace graven::dnn
