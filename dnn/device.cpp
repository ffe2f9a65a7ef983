#include "dnn/device.h"

#include <sys/sysinfo.h>

#include "dnn/cpu/algorithms.h"
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/processor.h"
#include "dnn/plugin.h"
#include "dnn/reference/algorithms.h"

namespace graven::dnn {
namespace {

int64_t machine_memory() {
  struct sysinfo machine{};
  if (sysinfo(&machine) != 0) return kMaxBytes;
  return static_cast<int64_t>((machine.totalram + machine.totalswap) * machine.mem_unit);
}

DevicePtr open_by_name(const DeviceOptions& options) {
  if (options.name == "cuda" || options.name.starts_with("cuda:")) return open_cuda_device(options);
  if (options.name == "reference") {
    return std::make_shared<cpu::HostDevice>("reference",
                                             concatenate({options.algorithms, reference::algorithms()}), 1);
  }
  require(options.name == "cpu", "unknown device '{}'; there are cpu, cuda, cuda:N and reference",
          options.name);
  return std::make_shared<cpu::HostDevice>(
      "cpu", concatenate({options.algorithms, cpu::algorithms(), reference::algorithms()}),
      options.threads > 0 ? options.threads : cpu::usable_cores());
}

}  // namespace

Buffer Device::allocate_within_budget(int64_t bytes, std::string_view what) const {
  const auto owner = std::make_shared<std::pair<MemoryBudget::Claim, Buffer>>();
  owner->first = budget_->claim(bytes, what);
  owner->second = allocate(bytes);
  return {owner, owner->second.get()};
}

DevicePtr open_device(const DeviceOptions& options) {
  constexpr int kMaxThreads = 1024;
  require(options.threads >= 0 && options.threads <= kMaxThreads, "cannot use {} threads; the limit is {}",
          options.threads, kMaxThreads);
  require(options.memory_limit >= 0, "the memory limit {} is negative", options.memory_limit);
  DevicePtr device = open_by_name(options);
  if (options.memory_limit > 0) {
    device->budget().set_limit(options.memory_limit, "the memory limit");
  } else if (device->is_host()) {
    device->budget().set_limit(machine_memory(), "this machine's memory");
  }
  return device;
}

}  // namespace graven::dnn
