#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace graven::dnn::cuda {

// Compiled kernels that outlive the process. Nothing here fails: whatever goes wrong costs only a
// compilation.
class DiskCache {
 public:
  static constexpr size_t kMostEntries = 8192;

  // Makes the folder. One that another user owns or may write to is not used, since it holds code. Beyond
  // `most_entries`, the older half is removed.
  explicit DiskCache(std::filesystem::path folder, size_t most_entries = kMostEntries);

  std::optional<std::string> find(std::string_view key) const;
  void insert(std::string_view key, std::string_view value) const;

 private:
  std::filesystem::path path_of(std::string_view key) const;

  std::filesystem::path folder_;  // Empty if there is none to use.
};

// From GRAVEN_CACHE, XDG_CACHE_HOME or HOME. Empty if none says.
std::filesystem::path kernel_cache_folder();

}  // namespace graven::dnn::cuda
