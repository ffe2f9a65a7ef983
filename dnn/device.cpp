#include "dnn/device.h"

#include "dnn/cpu/algorithms.h"
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/processor.h"
#include "dnn/plugin.h"
#include "dnn/reference/algorithms.h"

namespace graven::dnn {

DevicePtr open_device(const DeviceOptions& options) {
  constexpr int kMaxThreads = 1024;
  require(options.threads >= 0 && options.threads <= kMaxThreads, "cannot use {} threads; the limit is {}",
          options.threads, kMaxThreads);
  if (options.name == "cuda" || options.name.starts_with("cuda:")) return open_cuda_device(options);
  if (options.name == "reference")
    return std::make_shared<cpu::HostDevice>("reference", reference::algorithms(), 1);
  require(options.name == "cpu", "unknown device '{}'; there are cpu, cuda, cuda:N and reference",
          options.name);
  return std::make_shared<cpu::HostDevice>("cpu", concatenate({cpu::algorithms(), reference::algorithms()}),
                                           options.threads > 0 ? options.threads : cpu::usable_cores());
}

}  // namespace graven::dnn
