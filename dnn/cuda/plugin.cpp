#include "dnn/plugin.h"

#include "dnn/cuda/device.h"
#include "dnn/cuda/table.h"

namespace graven::dnn::cuda {
namespace {

DevicePtr open(int ordinal, bool tf32, std::string& error) noexcept {
  try {
    return std::make_shared<CudaDevice>(ordinal, tf32);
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
