#include "dnn/cpu/processor.h"

#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <set>

#include "base/cgroup.h"
#include "base/shape.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace graven::dnn::cpu {
namespace {

// Empty if there is no such line.
std::string line_of(const std::string& path, std::string_view prefix = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(prefix)) return line;
  }
  return "";
}

int64_t cache_size(int level, int64_t fallback) {
  for (int index = 0; index < 4; ++index) {
    const std::string folder = fmt::format("/sys/devices/system/cpu/cpu0/cache/index{}/", index);
    if (line_of(folder + "level") != std::to_string(level) || line_of(folder + "type") == "Instruction")
      continue;
    const int64_t kibibytes = std::strtoll(line_of(folder + "size").c_str(), nullptr, 10);
    if (kibibytes > 0) return kibibytes * 1024;
  }
  return fallback;
}

#if defined(__x86_64__)
constexpr uint64_t kFlushBits = 0x8040;
uint64_t float_mode() {
  return _mm_getcsr();
}
void set_float_mode(uint64_t mode) {
  _mm_setcsr(mode);
}
#elif defined(__aarch64__)
constexpr uint64_t kFlushBits = 1 << 24;
uint64_t float_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(uint64_t mode) {
  asm volatile("msr fpcr, %0" : : "r"(mode));
}
#else
constexpr uint64_t kFlushBits = 0;
uint64_t float_mode() {
  return 0;
}
void set_float_mode(uint64_t) {}
#endif

}  // namespace

int usable_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return 1;
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const std::string siblings =
        line_of(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  return static_cast<int>(std::min<int64_t>(std::ssize(cores), cgroup_limits().cores));
}

const CacheSizes& cache_sizes() {
  static const CacheSizes sizes{cache_size(1, 32 << 10), cache_size(2, 512 << 10)};
  return sizes;
}

std::string processor_name() {
  const std::string line = line_of("/proc/cpuinfo", "model name");
  const size_t colon = line.find(": ");
  return colon == std::string::npos ? "unnamed processor" : line.substr(colon + 2);
}

void relax() {
#if defined(__x86_64__)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

FlushDenormals::FlushDenormals() : saved_(float_mode()) {
  set_float_mode(saved_ | kFlushBits);
}

FlushDenormals::~FlushDenormals() {
  set_float_mode(saved_);
}

}  // namespace graven::dnn::cpu
