#pragma once

#include <cstdint>
#include <string>

namespace graven {

// The tightest limits of this process's control groups and their ancestors, in version 1 or 2.
struct CgroupLimits {
  static constexpr int64_t kNone = INT64_MAX;

  int64_t cores = kNone;                                          // The CPU quota, rounded up.
  int64_t memory = kNone, swap = kNone, memory_and_swap = kNone;  // In bytes.

  // How much of a machine's memory and swap they leave.
  int64_t usable_bytes(int64_t machine_memory, int64_t machine_swap) const;
};

// `root` is put in front of every path under /proc and /sys.
CgroupLimits cgroup_limits(const std::string& root = "");

}  // namespace graven
