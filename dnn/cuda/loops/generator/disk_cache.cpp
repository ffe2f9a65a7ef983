#include "dnn/cuda/loops/generator/disk_cache.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"

namespace graven::dnn::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".kernel";
constexpr size_t kMostEntryBytes = 64 << 20;

void make_private_folder(const fs::path& folder) {
  if (folder.has_parent_path()) fs::create_directories(folder.parent_path());
  require_success(mkdir(folder.c_str(), S_IRWXU) == 0 || errno == EEXIST, "create", folder);
  struct stat status{};
  require_success(stat(folder.c_str(), &status) == 0, "read", folder);
  require(
      S_ISDIR(status.st_mode) && status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0,
      "'{}' is not a folder that this user alone may write to", folder.string());
}

void prune(const fs::path& folder, size_t most_entries) {
  std::vector<std::pair<fs::file_time_type, fs::path>> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == kExtension) entries.emplace_back(fs::file_time_type(), entry.path());
  }
  if (entries.size() <= most_entries) return;
  std::error_code ignored;
  for (auto& [time, path] : entries) time = fs::last_write_time(path, ignored);
  std::ranges::sort(entries);
  for (const auto& [time, path] : std::span(entries).first(entries.size() - most_entries / 2))
    fs::remove(path, ignored);
}

// What comes before the value in a file.
std::string header_of(std::string_view key, std::string_view value) {
  return fmt::format("{:016x} {}\n{}", checksum(value), key.size(), key);
}

}  // namespace

DiskCache::DiskCache(fs::path folder, size_t most_entries) {
  if (folder.empty()) return;
  try {
    make_private_folder(folder);
    prune(folder, most_entries);
    folder_ = std::move(folder);
  } catch (const std::exception& error) {
    log::info(fmt::format("kernels are not cached: {}", error.what()));
  }
}

fs::path DiskCache::path_of(std::string_view key) const {
  return folder_ / fmt::format("{:016x}{}", checksum(key), kExtension);
}

std::optional<std::string> DiskCache::find(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  try {
    const InputFile file(path_of(key));
    const size_t header_bytes = header_of(key, {}).size();
    if (file.size() < header_bytes || file.size() > kMostEntryBytes) return std::nullopt;
    const FileContents contents = FileContents::read(file, 0, file.size());
    const std::string_view value = contents.text().substr(header_bytes);
    if (contents.text().starts_with(header_of(key, value))) return std::string(value);
  } catch (const Error& error) {
    log::debug(error.what());
  }
  return std::nullopt;
}

void DiskCache::insert(std::string_view key, std::string_view value) const {
  if (folder_.empty()) return;
  try {
    const std::string contents = header_of(key, value) + std::string(value);
    AtomicFile file(path_of(key));
    file.write(std::as_bytes(std::span(contents)));
    file.commit();
  } catch (const Error& error) {
    log::info(fmt::format("a kernel is not cached: {}", error.what()));
  }
}

fs::path kernel_cache_folder() {
  const auto variable = [](const char* name) {
    const char* const value = secure_getenv(name);
    return value != nullptr ? std::optional<fs::path>(value) : std::nullopt;
  };
  if (const auto own = variable("GRAVEN_CACHE")) return own->empty() ? fs::path() : *own / "kernels";
  if (const auto caches = variable("XDG_CACHE_HOME"); caches && caches->is_absolute())
    return *caches / "graven/kernels";
  const auto home = variable("HOME");
  return home && home->is_absolute() ? *home / ".cache/graven/kernels" : fs::path();
}

}  // namespace graven::dnn::cuda
