#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "base/error.h"

namespace graven {
namespace {

constexpr const char* kDescriptors = "/proc/self/fd";

void require_success(bool succeeded, std::string_view action, const std::string& path) {
  if (!succeeded) fail("cannot {} '{}': {}", action, path, std::strerror(errno));
}

struct ClosesOnExit {
  int descriptor;
  ~ClosesOnExit() { close(descriptor); }
};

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

}  // namespace

MappedFile::MappedFile(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  require_success(descriptor >= 0, "open", path);
  const ClosesOnExit closer{descriptor};
  struct stat status{};
  require_success(fstat(descriptor, &status) == 0, "read", path);
  require(S_ISREG(status.st_mode), "'{}' is {}", path,
          S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  if (status.st_size == 0) return;
  void* data = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  require_success(data != MAP_FAILED, "map", path);
  bytes_ = {static_cast<const std::byte*>(data), static_cast<size_t>(status.st_size)};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::release_pages(Bytes part) const {
  const size_t into_page = (part.data() - bytes_.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(part.data()) - into_page, part.size() + into_page, MADV_DONTNEED);
}

AtomicFile::AtomicFile(const std::string& path) : path_(resolve_links(path)) {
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
  close(descriptor_);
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

void AtomicFile::commit() {
  require_success(fsync(descriptor_) == 0, "write", path_);
  if (temporary_.empty()) {
    const std::string nameless = fmt::format("{}/{}", kDescriptors, descriptor_);
    temporary_ = create_beside(path_, [&](const char* name) {
      return linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    });
  }
  require_success(rename(temporary_.c_str(), path_.c_str()) == 0, "write", path_);
  temporary_.clear();
}

}  // namespace graven
