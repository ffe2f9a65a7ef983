#include "base/memory.h"

#include <sys/mman.h>

#include <cstdlib>

#include "base/shape.h"

namespace graven {
namespace {

constexpr int64_t kPage = 1 << 16;  // The largest base page size in use.
constexpr int64_t kHugePage = 1 << 21;

#ifdef GRAVEN_SANITIZE
constexpr bool kUseHugePages = false;  // The sanitizer guards only heap blocks.
#else
constexpr bool kUseHugePages = true;
#endif

Buffer allocate_huge(int64_t bytes) {
  const int64_t size = round_up(bytes, kPage) + kHugePage;
  void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  auto* start = static_cast<std::byte*>(mapping) + (-reinterpret_cast<uintptr_t>(mapping) & (kHugePage - 1));
  // The tail stays on small pages, so that rounding up costs no resident memory.
  madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {start, [mapping, size](std::byte*) { munmap(mapping, size); }};
}

Buffer allocate_small(int64_t bytes) {
  void* block = nullptr;
  if (posix_memalign(&block, kAlignment, std::max<int64_t>(bytes, 1)) != 0) return nullptr;
  return {static_cast<std::byte*>(block), std::free};
}

}  // namespace

Buffer allocate_host(int64_t bytes) {
  Buffer buffer = kUseHugePages && bytes >= kHugePage ? allocate_huge(bytes) : allocate_small(bytes);
  require(buffer != nullptr, "out of memory: cannot allocate {} bytes", bytes);
  return buffer;
}

}  // namespace graven
