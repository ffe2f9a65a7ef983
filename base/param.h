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
// bytes, since comparing fields would confuse 0.0 with -0.0.
class Param {
 public:
  Param() = default;

  template <ParamObject P>
  Param(P object) : type_(name_of<P>()), fields_(P::TableType::MiniReflectTypeTable()) {
    flatbuffers::FlatBufferBuilder builder(256);
    builder.ForceDefaults(true);  // Otherwise a -0.0 whose default is 0 is dropped.
    builder.Finish(P::TableType::Pack(builder, &object));
    bytes_.assign(reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize());
    object_ = std::make_shared<const P>(std::move(object));
  }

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
    return type_ == name_of<P>();
  }

  template <ParamObject P>
  const P& as() const {
    require(is<P>(), "expected a param of type {}, got {}", name_of<P>(), type_);
    return *static_cast<const P*>(object_.get());
  }

  std::string_view bytes() const { return bytes_; }
  // The names and types of the fields.
  const flatbuffers::TypeTable& fields() const { return *fields_; }
  // The fields by name, for people.
  std::string describe() const;
  bool operator==(const Param& other) const { return type_ == other.type_ && bytes_ == other.bytes_; }

 private:
  // A name, not an address, so that it also holds across shared libraries.
  template <class P>
  static constexpr std::string_view name_of() {
    return P::TableType::GetFullyQualifiedName();
  }
  static std::string aligned_copy(std::string_view stored);
  static void check_enums(const uint8_t* data, const flatbuffers::TypeTable* fields);

  std::string_view type_;
  const flatbuffers::TypeTable* fields_ = nullptr;
  std::string bytes_;
  std::shared_ptr<const void> object_;
};

}  // namespace graven
