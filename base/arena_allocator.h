#pragma once

#include <memory_resource>

namespace graven {

// Takes memory from the arena that it is given, or else from the heap. The standard polymorphic allocator
// falls back on the default resource, which a host program may replace with one that its models outlive.
template <class T>
struct ArenaAllocator {
  using value_type = T;

  ArenaAllocator() = default;
  ArenaAllocator(std::pmr::memory_resource* arena) : memory(arena) {}
  template <class Other>
  ArenaAllocator(const ArenaAllocator<Other>& other) : memory(other.memory) {}

  T* allocate(size_t count) { return static_cast<T*>(memory->allocate(count * sizeof(T), alignof(T))); }
  void deallocate(T* block, size_t count) { memory->deallocate(block, count * sizeof(T), alignof(T)); }
  // A copy of a container may outlive the arena.
  ArenaAllocator select_on_container_copy_construction() const { return {}; }
  bool operator==(const ArenaAllocator&) const = default;

  std::pmr::memory_resource* memory = std::pmr::new_delete_resource();
};

}  // namespace graven
