#include "runtime/owned_buffer.h"
#include <bit>

namespace graven::runtime {
namespace {

// An output that grows a little on each run can then take the memory that an earlier one has freed.
int64_t size_class_of(int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes))) / 8;
  return round_up(bytes, std::max<int64_t>(step, 1));
}

}  // namespace

std::byte* OwnedBuffer::reserve(const Model& model, int64_t bytes, std::string_view what, Place place) {
  if (capacity >= bytes && memory.use_count() == 1) return memory.get();
  const bool was_outgrown = memory.use_count() == 1;
  const bool was_shared = memory.use_count() > 1;
  *this = {};
  const dnn::Device& device = model.device();
  device.budget().require_within_limit(bytes, what);
  // Room to grow must not be what breaks a memory limit.
  const bool has_room = bytes < device.budget().room() / 4;
  if (was_outgrown && has_room) bytes = with_room_to_grow(bytes);
  if (was_shared && has_room) bytes = size_class_of(bytes);
  model.weights().make_room(bytes);
  dnn::MemoryBudget::Claim new_claim = device.budget().claim(bytes, what);
  *this = {place == Place::Host ? allocate_host(bytes) : device.allocate(bytes), bytes, std::move(new_claim)};
  return memory.get();
}

OwnedBuffer OwnedBuffer::grow(const Model& model, dnn::Stream& stream, int64_t used, int64_t bytes,
                              std::string_view what) {
  // Room to grow must not be what breaks a memory limit.
  const int64_t spare = std::clamp<int64_t>(model.device().budget().room() / 2 - bytes, 0, bytes / 2);
  OwnedBuffer larger;
  stream.copy(larger.reserve(model, bytes + spare, what), memory.get(), used);
  stream.synchronize();
  return std::exchange(*this, std::move(larger));
}

}  // namespace graven::runtime
