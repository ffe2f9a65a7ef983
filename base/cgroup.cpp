#include "base/cgroup.h"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <sstream>
#include <vector>

namespace graven {
namespace {

constexpr int64_t kNone = CgroupLimits::kNone;

using Words = std::vector<std::string>;

Words split(std::istream&& text, char separator) {
  Words words;
  for (std::string word; std::getline(text, word, separator);) words.push_back(word);
  return words;
}

Words split(const std::string& text, char separator) {
  return split(std::istringstream(text), separator);
}

Words lines_of(const std::string& path) {
  return split(std::ifstream(path), '\n');
}

// "max", -1 and a missing file all mean that there is no limit.
int64_t limit_in(const std::string& path, size_t position = 0) {
  const Words words = split(std::ifstream(path), ' ');
  if (position >= words.size()) return kNone;
  int64_t value = -1;
  std::from_chars(words[position].data(), words[position].data() + words[position].size(), value);
  return value < 0 ? kNone : value;
}

int64_t cores_for(int64_t quota, int64_t period) {
  if (quota == kNone || period == kNone || period == 0) return kNone;
  return std::max<int64_t>(1, quota / period + (quota % period != 0 ? 1 : 0));
}

// The two versions have no file name in common, so a folder needs no label.
void tighten(CgroupLimits& limits, const std::string& folder) {
  const auto limit = [&](const char* file, size_t position = 0) { return limit_in(folder + file, position); };
  limits.cores = std::min({limits.cores, cores_for(limit("/cpu.max"), limit("/cpu.max", 1)),
                           cores_for(limit("/cpu.cfs_quota_us"), limit("/cpu.cfs_period_us"))});
  limits.memory = std::min({limits.memory, limit("/memory.max"), limit("/memory.limit_in_bytes")});
  limits.swap = std::min(limits.swap, limit("/memory.swap.max"));
  limits.memory_and_swap = std::min(limits.memory_and_swap, limit("/memory.memsw.limit_in_bytes"));
}

// A path in mountinfo has its spaces and backslashes in octal, as \040.
std::string unescaped(std::string path) {
  for (size_t at = path.find('\\'); at != std::string::npos && at + 4 <= path.size();
       at = path.find('\\', at + 1)) {
    int code = 0;
    std::from_chars(&path[at + 1], &path[at + 4], code, 8);
    path.replace(at, 4, 1, static_cast<char>(code));
  }
  return path;
}

struct Mount {
  std::string group;  // The one that shows at `folder`. In a container, that is often the container's own.
  std::string folder;
  Words controllers;  // Version 2 has one, with an empty name.
};

// From lines of the form "ID PARENT DEVICE GROUP FOLDER ... - TYPE SOURCE OPTIONS".
std::vector<Mount> cgroup_mounts(const std::string& root) {
  std::vector<Mount> mounts;
  for (const std::string& line : lines_of(root + "/proc/self/mountinfo")) {
    if (line.find(" - cgroup") == std::string::npos) continue;
    const Words fields = split(line, ' ');
    if (fields.size() < 9) continue;
    const bool is_version_2 = line.find(" - cgroup2 ") != std::string::npos;
    mounts.push_back({.group = fields[3] == "/" ? "" : unescaped(fields[3]),
                      .folder = root + unescaped(fields[4]),
                      .controllers = is_version_2 ? Words{""} : split(fields.back(), ',')});
  }
  return mounts;
}

// From the lines "ID:CONTROLLERS:GROUP" of /proc/self/cgroup. Empty if the process is in none.
std::string own_group(const Words& memberships, const std::string& controller) {
  for (const std::string& line : memberships) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string listed = "," + line.substr(first + 1, second - first - 1) + ",";
    if (listed.find("," + controller + ",") != std::string::npos) return line.substr(second + 1);
  }
  return "";
}

}  // namespace

int64_t CgroupLimits::usable_bytes(int64_t machine_memory, int64_t machine_swap) const {
  return std::min(memory_and_swap, std::min(memory, machine_memory) + std::min(swap, machine_swap));
}

CgroupLimits cgroup_limits(const std::string& root) {
  const Words memberships = lines_of(root + "/proc/self/cgroup");
  CgroupLimits limits;
  for (const Mount& mount : cgroup_mounts(root)) {
    for (const std::string& controller : mount.controllers) {
      if (!controller.empty() && controller != "cpu" && controller != "memory") continue;
      const std::string group = own_group(memberships, controller);
      if (!group.starts_with('/') || !(group + "/").starts_with(mount.group + "/")) continue;
      std::string below = group.substr(mount.group.size());
      for (; !below.empty(); below.resize(below.rfind('/'))) tighten(limits, mount.folder + below);
      tighten(limits, mount.folder);
    }
  }
  return limits;
}

}  // namespace graven
