#include <array>

#include "dnn/cuda/launch.cuh"
#include "dnn/cuda/ops/store_bytes.h"

namespace graven::dnn::cuda {

void store_bytes(const Queue& queue, void* to, std::span<const std::byte> bytes) {
  std::array<std::byte, 256> part{};
  for (size_t first = 0; first < bytes.size(); first += part.size()) {
    const size_t count = std::min(part.size(), bytes.size() - first);
    std::copy_n(bytes.data() + first, count, part.data());
    std::byte* const target = static_cast<std::byte*>(to) + first;
    for_each(queue, count, [part, target] __device__(int64_t at) { target[at] = part[at]; });
  }
}

}  // namespace graven::dnn::cuda
