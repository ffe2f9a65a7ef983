#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace graven {

// The ids of nodes by their hashes, in one flat array. Every pass fills and frees one, and the small blocks
// of a standard map would then be scattered among those of the nodes, far beyond the cache.
class NodeIndex {
 public:
  template <class Matches>
  std::optional<size_t> find(uint32_t hash, Matches matches) const {
    for (size_t at = hash; slot(at).id != kNone; ++at) {
      if (slot(at).hash == hash && matches(slot(at).id)) return slot(at).id;
    }
    return std::nullopt;
  }

  void insert(uint32_t hash, size_t id) {
    if (2 * ++count_ > slots_.size()) {
      for (const Slot& old : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
        if (old.id != kNone) place(old);
      }
    }
    place({hash, static_cast<uint32_t>(id)});
  }

 private:
  static constexpr uint32_t kNone = UINT32_MAX;
  struct Slot {
    uint32_t hash = 0, id = kNone;
  };

  const Slot& slot(size_t at) const { return slots_[at & (slots_.size() - 1)]; }

  void place(Slot entry) {
    size_t at = entry.hash;
    while (slot(at).id != kNone) ++at;
    slots_[at & (slots_.size() - 1)] = entry;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);  // A power of two, at most half full.
  size_t count_ = 0;
};

}  // namespace graven
