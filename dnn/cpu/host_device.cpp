#include "dnn/cpu/host_device.h"

#include <chrono>
#include <cstring>

namespace graven::dnn::cpu {

void HostStream::copy(void* to, const void* from, int64_t bytes) {
  if (bytes > 0) std::memmove(to, from, bytes);
}

double HostStream::time(FunctionRef<void()> enqueue) {
  const auto start = std::chrono::steady_clock::now();
  enqueue();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::string HostDevice::identity() const {
  return fmt::format("{}: {}, {}, {} threads", name_, profile_.name, profile_.instruction_set,
                     profile_.threads);
}

}  // namespace graven::dnn::cpu
