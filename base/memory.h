#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace graven {

using Bytes = std::span<const std::byte>;

// Owned memory, on the host or on a device.
using Buffer = std::shared_ptr<std::byte>;

// Of buffers, arena offsets and file segments: a cache line, and the widest vector.
inline constexpr int64_t kAlignment = 64;

// Uninitialised. Large blocks ask for huge pages and go back to the system when freed.
Buffer allocate_host(int64_t bytes);

}  // namespace graven
