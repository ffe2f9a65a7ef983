#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <future>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/function_ref.h"
#include "base/log.h"
#include "base/protected_inputs.h"

namespace graven {
namespace {

constexpr size_t kLeastSnapshotOnDisk = 8 << 20;

struct ClosesOnExit {
  int descriptor;
  ~ClosesOnExit() {
    if (descriptor >= 0) close(descriptor);
  }
};

// Copying into fresh pages is bound by one core, so a few threads each take a piece. Whether all succeeded.
bool for_pieces(size_t size, FunctionRef<bool(size_t begin, size_t count)> copy) {
  constexpr size_t kMostThreads = 4, kGrain = 1 << 20;
  static const size_t threads = std::clamp<size_t>(std::thread::hardware_concurrency(), 1, kMostThreads);
  const size_t piece = (size / threads / kGrain + 1) * kGrain;
  std::vector<std::future<bool>> others;
  for (size_t begin = piece; begin < size; begin += piece)
    others.push_back(std::async(copy, begin, std::min(piece, size - begin)));
  const bool first = copy(0, std::min(piece, size));
  return first && std::ranges::all_of(others, [](std::future<bool>& other) { return other.get(); });
}

// /tmp is often in memory, and /var/tmp is not.
const char* snapshot_folder() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
}

// Writing more would kill the process.
bool may_write_file_of(size_t size) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && size <= limit.rlim_cur;
}

// Room is reserved first, so that a disk which is too small is not filled.
bool copy_range(const InputFile& source, size_t offset, size_t size, int target) {
  if (fallocate(target, 0, 0, static_cast<off_t>(size)) != 0 && errno != EOPNOTSUPP) return false;
  const auto end = static_cast<off_t>(offset + size);
  for (auto next = static_cast<off_t>(offset); next < end;) {
    if (TEMP_FAILURE_RETRY(sendfile(target, source.descriptor(), &next, end - next)) <= 0) return false;
  }
  return true;
}

// Maps a nameless copy of the range at `address`. Each piece has its own, since writers of one file take
// turns.
bool map_copy(const InputFile& source, size_t offset, size_t size, std::byte* address) {
  const ClosesOnExit copy{open(snapshot_folder(), O_RDWR | O_TMPFILE | O_EXCL | O_CLOEXEC, 0600)};
  return copy.descriptor >= 0 && copy_range(source, offset, size, copy.descriptor) &&
         mmap(address, size, PROT_READ, MAP_PRIVATE | MAP_FIXED, copy.descriptor, 0) != MAP_FAILED;
}

// With the descriptor -1, it only reserves addresses.
Buffer map_pages(int descriptor, size_t size, const std::string& path) {
  void* data =
      mmap(nullptr, size, PROT_READ, MAP_PRIVATE | (descriptor < 0 ? MAP_ANONYMOUS : 0), descriptor, 0);
  require_success(data != MAP_FAILED, "map", path);
  return {static_cast<std::byte*>(data), [size](std::byte* start) { munmap(start, size); }};
}

void require_intact(bool was_whole, const InputFile& file) {
  require(was_whole && !file.has_changed(), "'{}' changed while it was being read", file.path());
}

}  // namespace

void require_success(bool succeeded, std::string_view action, const std::string& path) {
  if (!succeeded) fail("cannot {} '{}': {}", action, path, std::strerror(errno));
}

InputFile::InputFile(const std::string& path)
    : path_(path), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  require_success(descriptor_ >= 0, "open", path);
  ClosesOnExit if_refused{descriptor_};
  require_success(fstat(descriptor_, &status_) == 0, "read", path);
  require(S_ISREG(status_.st_mode), "'{}' is {}", path,
          S_ISDIR(status_.st_mode) ? "a folder" : "not a regular file");
  ProtectedInputs::add(path);
  if_refused.descriptor = -1;
}

InputFile::~InputFile() {
  close(descriptor_);
}

bool InputFile::read(size_t offset, std::span<std::byte> target) const {
  return for_pieces(target.size(), [&](size_t begin, size_t size) {
    for (const size_t end = begin + size; begin < end;) {
      const ssize_t count = TEMP_FAILURE_RETRY(
          pread(descriptor_, &target[begin], end - begin, static_cast<off_t>(offset + begin)));
      require_success(count >= 0, "read", path_);
      if (count == 0) return false;
      begin += count;
    }
    return true;
  });
}

bool InputFile::has_changed() const {
  struct stat now{};
  return fstat(descriptor_, &now) != 0 || now.st_size != status_.st_size ||
         now.st_mtim.tv_sec != status_.st_mtim.tv_sec || now.st_mtim.tv_nsec != status_.st_mtim.tv_nsec;
}

FileContents FileContents::read(const InputFile& file, size_t offset, size_t size) {
  const Buffer buffer = allocate_host(static_cast<int64_t>(size));
  require_intact(file.read(offset, {buffer.get(), size}), file);
  return {buffer, size, /*is_mapped=*/false};
}

FileContents FileContents::read(const std::string& path) {
  const InputFile file(path);
  return read(file, 0, file.size());
}

FileContents FileContents::snapshot(const InputFile& file, size_t offset, size_t size) {
  if (size < kLeastSnapshotOnDisk || !may_write_file_of(size)) return read(file, offset, size);
  Buffer mapping = map_pages(-1, size, file.path());
  const auto copy = [&](size_t begin, size_t count) {
    return map_copy(file, offset + begin, count, mapping.get() + begin);
  };
  if (!for_pieces(size, copy)) {
    mapping = nullptr;
    log::info(
        fmt::format("keeping '{}' in memory, since '{}' takes no copy", file.path(), snapshot_folder()));
    return read(file, offset, size);
  }
  require_intact(/*was_whole=*/true, file);
  return {mapping, size, /*is_mapped=*/true};
}

FileContents FileContents::snapshot(const std::string& path) {
  const InputFile file(path);
  return snapshot(file, 0, file.size());
}

FileContents FileContents::map(const InputFile& file) {
  if (file.size() == 0) return {};
  return {map_pages(file.descriptor(), file.size(), file.path()), file.size(), /*is_mapped=*/true};
}

FileContents FileContents::copy_of(Bytes bytes) {
  const Buffer buffer = allocate_host(std::ssize(bytes));
  std::ranges::copy(bytes, buffer.get());
  return {buffer, bytes.size(), /*is_mapped=*/false};
}

FileContents FileContents::part(size_t offset, size_t size) const {
  return {{data_, data_.get() + offset}, size, is_mapped_};
}

void FileContents::release_pages() const {
  if (!is_mapped_) return;
  const size_t into_page = reinterpret_cast<uintptr_t>(data_.get()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(data_.get()) - into_page, size_ + into_page, MADV_DONTNEED);
}

}  // namespace graven
