// A stream's generators of random numbers.
#include "dnn/device.h"
#include "dnn/math/philox.h"

namespace graven::dnn {

void Stream::set_seed(uint64_t seed) {
  seed_ = seed;
  enter([&] {
    for (const auto& [sequence, memory] : generators_) restart(sequence, memory.get());
  });
}

uint64_t* Stream::generator(const Device& device, uint64_t sequence) {
  auto found = generators_.find(sequence);
  if (found == generators_.end()) {
    const Buffer memory = device.allocate(2 * sizeof(uint64_t));
    restart(sequence, memory.get());
    found = generators_.emplace(sequence, memory).first;
  }
  return reinterpret_cast<uint64_t*>(found->second.get());
}

void Stream::restart(uint64_t sequence, void* generator) {
  const uint64_t start[] = {math::philox(seed_, sequence, 0).pair(0), 0};
  copy(generator, start, sizeof(start));
  synchronize();
}

}  // namespace graven::dnn
