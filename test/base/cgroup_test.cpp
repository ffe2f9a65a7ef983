#include "base/cgroup.h"

#include <filesystem>
#include <fstream>

#include "test/support/fixture.h"

namespace graven::test {
namespace {

CgroupLimits limits_with(const std::map<std::string, std::string>& files) {
  const std::string root = temporary_path("cgroups");
  std::filesystem::remove_all(root);
  for (const auto& [path, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text << '\n';
  }
  return cgroup_limits(root);
}

TEST_CASE("the tightest of nested version 2 cgroups counts") {
  const CgroupLimits limits = limits_with({
      {"/proc/self/cgroup", "0::/slice/job:1/step"},
      {"/proc/self/mountinfo",
       "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
       "30 22 0:26 / /sys/fs/my\\040groups rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"},
      {"/sys/fs/my groups/slice/cpu.max", "250000 100000"},
      {"/sys/fs/my groups/slice/memory.max", "9000"},
      {"/sys/fs/my groups/slice/job:1/cpu.max", "800000 100000"},
      {"/sys/fs/my groups/slice/job:1/memory.max", "5000"},
      {"/sys/fs/my groups/slice/job:1/step/cpu.max", "max 100000"},
      {"/sys/fs/my groups/slice/job:1/step/memory.max", "max"},
      {"/sys/fs/my groups/slice/job:1/step/memory.swap.max", "0"},
      {"/sys/fs/my groups/slice/other/memory.max", "10"},
  });
  CHECK(limits.cores == 3);
  CHECK(limits.usable_bytes(100'000, 700) == 5000);
  CHECK(limits.usable_bytes(4000, 700) == 4000);
}

TEST_CASE("version 1 cgroups count, on the host and in a container that sees only its own") {
  const bool in_container = GENERATE(false, true);
  const std::string shown = in_container ? "/docker/abc" : "/";
  const std::string below = in_container ? "" : "/docker/abc";
  const CgroupLimits limits = limits_with({
      {"/proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc/inner\n0::/"},
      {"/proc/self/mountinfo",
       fmt::format("31 30 0:27 {0} /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
                   "32 30 0:28 {0} /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
                   "33 30 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw",
                   shown)},
      {"/sys/fs/cgroup/cpu,cpuacct" + below + "/cpu.cfs_quota_us", "50000"},
      {"/sys/fs/cgroup/cpu,cpuacct" + below + "/cpu.cfs_period_us", "100000"},
      {"/sys/fs/cgroup/memory" + below + "/memory.limit_in_bytes", "5000"},
      {"/sys/fs/cgroup/memory" + below + "/memory.memsw.limit_in_bytes", "5500"},
      {"/sys/fs/cgroup/memory" + below + "/inner/memory.limit_in_bytes", "9223372036854771712"},
  });
  CHECK(limits.cores == 1);
  CHECK(limits.usable_bytes(100'000, 200) == 5200);
  CHECK(limits.usable_bytes(100'000, 700) == 5500);
}

TEST_CASE("missing, unlimited or garbled cgroups set no limit") {
  const CgroupLimits garbled = limits_with({
      {"/proc/self/cgroup", "nonsense\n1:cpu:/\n0::/"},
      {"/proc/self/mountinfo",
       " - cgroup\n31 30 0:27 / /v1 ro - cgroup cgroup rw,cpu\n33 30 0:29 / /v2 rw - cgroup2 cgroup2 rw"},
      {"/v1/cpu.cfs_quota_us", "-1"},
      {"/v1/cpu.cfs_period_us", "100000"},
      {"/v2/cpu.max", "100 0"},
      {"/v2/memory.max", ""},
  });
  for (const CgroupLimits& limits : {garbled, limits_with({})}) {
    CHECK(limits.cores == CgroupLimits::kNone);
    CHECK(limits.usable_bytes(1000, 200) == 1200);
  }
}

}  // namespace
}  // namespace graven::test
