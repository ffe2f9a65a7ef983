#include "dnn/device.h"

#include <sys/sysinfo.h>

#include "base/cgroup.h"
#include "base/parts.h"
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/processor.h"
#include "dnn/cpu/table.h"
#include "dnn/plugin.h"
#include "dnn/reference/algorithms.h"

namespace graven::dnn {
namespace {

void limit_to_machine(MemoryBudget& budget) {
  struct sysinfo machine{};
  if (sysinfo(&machine) != 0) return;
  const auto memory = static_cast<int64_t>(machine.totalram * machine.mem_unit);
  const auto swap = static_cast<int64_t>(machine.totalswap * machine.mem_unit);
  const int64_t usable = cgroup_limits().usable_bytes(memory, swap);
  budget.set_limit(usable, usable < memory + swap ? "this machine's memory under a cgroup limit"
                                                  : "this machine's memory");
}

DevicePtr open_by_name(const DeviceOptions& options) {
  require(kHasAllParts || options.name == "cpu", "this runtime was built for the CPU alone, not for '{}'",
          options.name);
  if (kHasAllParts && (options.name == "cuda" || options.name.starts_with("cuda:")))
    return open_cuda_device(options);
  const bool is_reference = options.name == "reference";
  require(is_reference || options.name == "cpu",
          "unknown device '{}'; there are cpu, cuda, cuda:N and reference", options.name);
  cpu::require_instruction_set();
  KernelTable kernels = is_reference ? KernelTable() : cpu::kernel_table();
  Algorithms callers = options.algorithms;
  for (Algorithm& algorithm : callers) algorithm.is_callers = true;
  kernels.algorithms = concatenate({callers, kernels.algorithms, reference::algorithms()});
  const int threads = is_reference ? 1 : options.threads > 0 ? options.threads : cpu::usable_cores();
  return std::make_shared<cpu::HostDevice>(options.name, kernels.without(options.disabled),
                                           cpu::find_profile(threads));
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
    limit_to_machine(device->budget());
  }
  return device;
}

}  // namespace graven::dnn
