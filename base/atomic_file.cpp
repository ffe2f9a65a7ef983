#include "base/atomic_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <map>

#include "base/error.h"
#include "base/file.h"
#include "base/protected_inputs.h"

namespace graven {
namespace {

constexpr const char* kDescriptors = "/proc/self/fd";

// Renaming onto a symbolic link would replace the link instead of the file that it names.
std::string resolve_links(const std::string& path) {
  char resolved[PATH_MAX];
  return realpath(path.c_str(), resolved) != nullptr ? resolved : path;
}

// Empty, or with a slash at its end.
std::string folder_of(const std::string& path) {
  return path.substr(0, path.rfind('/') + 1);
}

// Offers `create` temporary names until one is free, and gives that.
template <class Create>
std::string create_beside(const std::string& path, Create create) {
  static std::atomic<int> serial;
  while (true) {
    const std::string name = fmt::format("{}.graven-{}-{}.tmp", folder_of(path), getpid(), serial++);
    if (create(name.c_str())) return name;
    require_success(errno == EEXIST, "write", path);
  }
}

bool exists(const std::string& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0;
}

// Gives its new name.
std::string move_aside(const std::string& path) {
  return create_beside(path, [&](const char* name) {
    if (!exists(name)) return rename(path.c_str(), name) == 0;
    errno = EEXIST;
    return false;
  });
}

}  // namespace

AtomicFile::AtomicFile(const std::string& path) : path_(resolve_links(path)) {
  ProtectedInputs::require_none_is(path);
  struct stat existing{};
  const bool replaces = stat(path_.c_str(), &existing) == 0;
  require(!replaces || S_ISREG(existing.st_mode), "cannot write '{}': it exists and is not a regular file",
          path);
  // A file without a name vanishes if the process is killed. Not every file system has them.
  if (access(kDescriptors, F_OK) == 0)
    descriptor_ = open((folder_of(path_) + ".").c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
  if (descriptor_ < 0) {
    temporary_ = create_beside(path_, [&](const char* name) {
      descriptor_ = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
      return descriptor_ >= 0;
    });
  }
  if (replaces) fchmod(descriptor_, existing.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    require_success(written >= 0, "write", path_);
    bytes = bytes.subspan(written);
  }
}

void AtomicFile::finish() {
  if (descriptor_ < 0) return;
  require_success(fsync(descriptor_) == 0, "write", path_);
  if (temporary_.empty()) {
    const std::string nameless = fmt::format("{}/{}", kDescriptors, descriptor_);
    temporary_ = create_beside(path_, [&](const char* name) {
      return linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    });
  }
  require_success(close(std::exchange(descriptor_, -1)) == 0, "write", path_);
}

void AtomicFile::commit() {
  finish();
  require_success(rename(temporary_.c_str(), path_.c_str()) == 0, "write", path_);
  temporary_.clear();
}

void FileTransaction::add_target(const std::string& path) {
  const std::string name = std::filesystem::path(path).filename();
  const std::string target = resolve_links(folder_of(path) + ".") + "/" + name;
  require(targets_.insert(target).second, "two of the outputs are links to one file, '{}'", target);
}

void FileTransaction::write(const std::string& path, FunctionRef<void(AtomicFile&)> fill) {
  AtomicFile& file = written_.emplace_back(path);
  add_target(file.path());
  fill(file);
  file.finish();
}

void FileTransaction::remove(const std::string& path) {
  ProtectedInputs::require_none_is(path);
  add_target(path);
}

// All old files go before the first new one comes, so that not even a kill leaves a mix of the two.
void FileTransaction::commit() {
  std::map<std::string, std::string> set_aside;  // By where each was.
  size_t committed = 0;
  try {
    for (const std::string& target : targets_) {
      if (exists(target)) set_aside.emplace(target, move_aside(target));
    }
    for (; committed < written_.size(); ++committed) written_[committed].commit();
  } catch (...) {
    for (size_t index = 0; index < committed; ++index) unlink(written_[index].path().c_str());
    for (const auto& [target, aside] : set_aside) std::ignore = rename(aside.c_str(), target.c_str());
    throw;
  }
  for (const auto& [target, aside] : set_aside) unlink(aside.c_str());
}

}  // namespace graven
