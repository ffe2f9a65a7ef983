#pragma once

#include <flatbuffers/flatbuffers.h>

#include <concepts>
#include <memory>
#include <string>
#include <string_view>

#include "base/error.h"

namespace graven {

template <class P>
concept ParamObject = std::derived_from<P, flatbuffers::NativeTable>;

// An operator's param: any FlatBuffers object type, held with its serialized form. Equality is that of the
// bytes, since comparing fields would confuse 0.0 with -0.0. Copies share both.
class Param {
 public:
  Param() = default;

  template <ParamObject P>
  Param(P object) : held_(std::make_shared<const Holding<P>>(std::move(object))) {}

  // From the bytes of an untrusted file.
  template <ParamObject P>
  static Param load(std::string_view stored) {
    using Table = typename P::TableType;
    const std::string aligned = aligned_copy(stored);
    const auto* data = reinterpret_cast<const uint8_t*>(aligned.data());
    require(flatbuffers::Verifier(data, aligned.size()).VerifyBuffer<Table>(), "its param is damaged");
    check_enums(data, Table::MiniReflectTypeTable());
    P object;
    flatbuffers::GetRoot<Table>(data)->UnPackTo(&object);
    return object;
  }

  template <ParamObject P>
  bool is() const {
    return held().type == name_of<P>();
  }

  template <ParamObject P>
  const P& as() const {
    require(is<P>(), "expected a param of type {}, got {}", name_of<P>(), held().type);
    return static_cast<const Holding<P>&>(*held_).object;
  }

  std::string_view bytes() const { return held().bytes; }
  // The names and types of the fields.
  const flatbuffers::TypeTable& fields() const { return *held().fields; }
  // The fields by name, for people.
  std::string describe() const;
  bool operator==(const Param& other) const {
    return held().type == other.held().type && bytes() == other.bytes();
  }

 private:
  struct Held {
    std::string_view type;
    const flatbuffers::TypeTable* fields = nullptr;
    std::string bytes;
  };
  template <class P>
  struct Holding : Held {
    explicit Holding(P given)
        : Held{name_of<P>(), P::TableType::MiniReflectTypeTable(), {}}, object(std::move(given)) {
      flatbuffers::FlatBufferBuilder builder(256);
      builder.ForceDefaults(true);  // Otherwise a -0.0 whose default is 0 is dropped.
      builder.Finish(P::TableType::Pack(builder, &object));
      bytes.assign(reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize());
    }

    P object;
  };

  const Held& held() const {
    static const Held none;
    return held_ ? *held_ : none;
  }
  // A name, not an address, so that it also holds across shared libraries.
  template <class P>
  static constexpr std::string_view name_of() {
    return P::TableType::GetFullyQualifiedName();
  }
  static std::string aligned_copy(std::string_view stored);
  static void check_enums(const uint8_t* data, const flatbuffers::TypeTable* fields);

  std::shared_ptr<const Held> held_;
};

}  // namespace graven
