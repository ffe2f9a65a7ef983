#include "base/param.h"

#include <flatbuffers/minireflect.h>

namespace graven {
namespace {

// The verifier accepts any number for an enum, and a list of 8-byte numbers at a 4-byte boundary. In params,
// every ubyte is an enum.
struct FieldChecker final : flatbuffers::IterationVisitor {
  const char* field = "";

  void Field(size_t, size_t, flatbuffers::ElementaryType, bool, const flatbuffers::TypeTable*,
             const char* name, const uint8_t*) override {
    field = name;
  }
  void Element(size_t, flatbuffers::ElementaryType type, const flatbuffers::TypeTable*,
               const uint8_t* at) override {
    const bool is_wide =
        type == flatbuffers::ET_LONG || type == flatbuffers::ET_ULONG || type == flatbuffers::ET_DOUBLE;
    require(!is_wide || reinterpret_cast<uintptr_t>(at) % 8 == 0, "its param has '{}' out of alignment",
            field);
  }
  void UChar(uint8_t value, const char* name) override {
    require(name != nullptr, "its param has the unknown value {} for '{}'", value, field);
  }
};

}  // namespace

std::string Param::aligned_copy(std::string_view stored) {
  std::string copy;
  copy.reserve(stored.size() + 32);  // Forces the heap, which aligns for any scalar.
  copy = stored;
  return copy;
}

void Param::check_enums(const uint8_t* data, const flatbuffers::TypeTable* fields) {
  FieldChecker checker;
  flatbuffers::IterateFlatBuffer(data, fields, &checker);
}

std::string Param::describe() const {
  if (!held_) return "{}";
  const std::string aligned = aligned_copy(bytes());
  return flatbuffers::FlatBufferToString(reinterpret_cast<const uint8_t*>(aligned.data()), &fields());
}

}  // namespace graven
