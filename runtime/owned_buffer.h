#pragma once

#include <string_view>
#include "runtime/model.h"

namespace graven::runtime {

// For a size that has grown, and may again.
inline int64_t with_room_to_grow(int64_t bytes) {
  return bytes + bytes / 4;
}

// Memory that a context keeps from run to run, and that counts against the model's limit.
struct OwnedBuffer {
  enum class Place : uint8_t { Device, Host };

  // Replaces the memory if it is too small, or if someone else shares it. `what` names it in a refusal.
  std::byte* reserve(const Model& model, int64_t bytes, std::string_view what, Place place = Place::Device);
  // Takes more memory than `bytes`, with the first `used` of the old, which it gives back.
  OwnedBuffer grow(const Model& model, dnn::Stream& stream, int64_t used, int64_t bytes,
                   std::string_view what);

  Buffer memory;
  int64_t capacity = -1;
  dnn::MemoryBudget::Claim claim;  // Apart from the memory, since a shared output is the caller's.
};

}  // namespace graven::runtime
