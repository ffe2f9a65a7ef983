#include "dnn/plugin.h"

#include "dnn/cuda/device.h"
#include "dnn/cuda/table.h"

namespace graven::dnn::cuda {
namespace {

const Algorithms& algorithms() noexcept {
  return kernel_table().algorithms;
}

DevicePtr open(int ordinal, const DeviceOptions& options, std::string& error) noexcept {
  try {
    return std::make_shared<CudaDevice>(ordinal, options.tf32, kernel_table().without(options.disabled),
                                        open_libraries());
  } catch (const std::exception& failure) {
    error = failure.what();
    return nullptr;
  }
}

}  // namespace

extern "C" __attribute__((visibility("default"))) const Plugin* graven_cuda_plugin_1() {
  static const Plugin plugin{plugin_interface(), algorithms, open};
  return &plugin;
}

}  // namespace graven::dnn::cuda
