// Turns Python values into params and back by the reflection tables of the schema, so that no operator needs
// a binding.
#include <flatbuffers/minireflect.h>

#include <cstring>

#include "python/bindings.h"

namespace graven::python {
namespace {

using flatbuffers::FlatBufferBuilder;
using flatbuffers::TypeTable;

constexpr size_t kWidestScalar = 8;

struct Field {
  Field(const TypeTable& owner, size_t index)
      : type(static_cast<flatbuffers::ElementaryType>(owner.type_codes[index].base_type)),
        is_list(owner.type_codes[index].is_repeating != 0) {
    if (const int reference = owner.type_codes[index].sequence_ref; reference >= 0) {
      definition = owner.type_refs[reference]();
    }
  }

  flatbuffers::ElementaryType type;
  bool is_list;
  const TypeTable* definition = nullptr;  // Of an enum, a struct or a table.
};

// So that "hard_swish" names HardSwish.
std::string plain_spelling(std::string name) {
  std::erase(name, '_');
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return name;
}

size_t index_of(const TypeTable& table, nb::handle name) {
  const std::span names(table.names, table.num_elems);
  const std::string wanted = nb::str(name).c_str();
  const auto found = std::ranges::find(names, plain_spelling(wanted), plain_spelling);
  if (found == names.end()) fail("'{}' is not among [{}]", wanted, join(names));
  return found - names.begin();
}

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

template <class T>
std::string number(nb::handle value) {
  T result{};
  if (!nb::try_cast(value, result)) fail("{} does not fit its type", nb::repr(value).c_str());
  return bytes_of(result);
}

std::string element(const Field& field, nb::handle value);

// From a dict. A value alone is the first member.
std::string structure(const TypeTable& definition, nb::handle value) {
  nb::dict members;
  if (!nb::try_cast(value, members, false)) members[definition.names[0]] = value;
  std::string bytes(definition.values[definition.num_elems], '\0');
  for (const auto [name, member] : members) {
    const size_t index = index_of(definition, name);
    std::ranges::copy(element({definition, index}, member), bytes.begin() + definition.values[index]);
  }
  return bytes;
}

std::string element(const Field& field, nb::handle value) {
  switch (field.type) {
    case flatbuffers::ET_BOOL: return number<bool>(value);
    case flatbuffers::ET_UCHAR: return bytes_of(static_cast<uint8_t>(index_of(*field.definition, value)));
    case flatbuffers::ET_USHORT: return number<uint16_t>(value);
    case flatbuffers::ET_INT: return number<int32_t>(value);
    case flatbuffers::ET_UINT: return number<uint32_t>(value);
    case flatbuffers::ET_LONG: return number<int64_t>(value);
    case flatbuffers::ET_ULONG: return number<uint64_t>(value);
    case flatbuffers::ET_FLOAT: return number<float>(value);
    case flatbuffers::ET_DOUBLE: return number<double>(value);
    default: break;
  }
  require(field.definition != nullptr && field.definition->st == flatbuffers::ST_STRUCT,
          "it cannot be set from Python");
  return structure(*field.definition, value);
}

void push(FlatBufferBuilder& builder, const std::string& bytes) {
  builder.PreAlign(bytes.size(), kWidestScalar);
  builder.PushBytes(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
}

flatbuffers::Offset<void> push_list(FlatBufferBuilder& builder, const Field& field, nb::handle items) {
  require(PySequence_Check(items.ptr()) != 0, "it takes a list");
  std::string bytes;
  for (nb::handle item : items) bytes += element(field, item);
  builder.Align(kWidestScalar);
  push(builder, bytes);
  return builder.PushElement(static_cast<flatbuffers::uoffset_t>(nb::len(items)));
}

flatbuffers::Offset<void> push_table(FlatBufferBuilder& builder, const TypeTable& table,
                                     const nb::dict& fields) {  // NOLINT(misc-no-recursion)
  // Lists and tables have to be written before the table that points to them.
  std::map<flatbuffers::voffset_t, flatbuffers::Offset<void>> offsets;
  std::map<flatbuffers::voffset_t, std::string> values;
  for (const auto entry : fields) {
    with_context([&] { return fmt::format("field '{}'", nb::str(entry.first).c_str()); },
                 [&] {  // NOLINT(misc-no-recursion)
                   const size_t index = index_of(table, entry.first);
                   const Field field(table, index);
                   const flatbuffers::voffset_t slot = flatbuffers::FieldIndexToOffset(index);
                   if (field.is_list) {
                     offsets[slot] = push_list(builder, field, entry.second);
                   } else if (field.definition != nullptr && field.definition->st == flatbuffers::ST_TABLE) {
                     require(nb::isinstance<nb::dict>(entry.second), "it takes a dict");
                     offsets[slot] = push_table(builder, *field.definition, nb::cast<nb::dict>(entry.second));
                   } else {
                     values[slot] = element(field, entry.second);
                   }
                 });
  }
  const flatbuffers::uoffset_t start = builder.StartTable();
  for (const auto& [slot, offset] : offsets) builder.AddOffset(slot, offset);
  for (const auto& [slot, bytes] : values) {
    push(builder, bytes);
    builder.TrackField(slot, builder.GetSize());
  }
  return builder.EndTable(start);
}

Param load(const OperatorType& type, FlatBufferBuilder& builder, flatbuffers::Offset<void> table) {
  builder.Finish(table);
  return type.load_param({reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()});
}

const TypeTable& table_of(const OperatorType& type) {
  FlatBufferBuilder empty;
  return load(type, empty, empty.EndTable(empty.StartTable())).fields();
}

// HardSwish becomes "hard_swish", and UInt8 "uint8".
std::string snake_case(std::string_view name) {
  std::string result;
  bool follows_lower_case = false;
  for (const unsigned char letter : name) {
    if (follows_lower_case && std::isupper(letter) != 0) result += '_';
    follows_lower_case = std::islower(letter) != 0;
    result += static_cast<char>(std::tolower(letter));
  }
  return result;
}

// Makes a dict of each table and struct, and a list of each vector.
class FieldReader final : public flatbuffers::IterationVisitor {
 public:
  nb::dict result() const { return nb::cast<nb::dict>(root_[0]); }

  void StartSequence() override { open(nb::dict()); }
  void EndSequence() override { open_.pop_back(); }
  void StartVector() override { open(nb::list()); }
  void EndVector() override { open_.pop_back(); }
  void Field(size_t, size_t, flatbuffers::ElementaryType type, bool is_list, const TypeTable*,
             const char* name, const uint8_t* at) override {
    field_ = name;
    if (at == nullptr && is_list) put(nb::list());
    if (at == nullptr && !is_list && type == flatbuffers::ET_STRING) put(nb::str(""));
  }
  void Bool(bool value) override { put(nb::bool_(value)); }
  void UChar(uint8_t, const char* name) override { put(nb::cast(snake_case(name))); }
  void UShort(uint16_t value, const char*) override { put(nb::cast(value)); }
  void Int(int32_t value, const char*) override { put(nb::cast(value)); }
  void UInt(uint32_t value, const char*) override { put(nb::cast(value)); }
  void Long(int64_t value) override { put(nb::cast(value)); }
  void ULong(uint64_t value) override { put(nb::cast(value)); }
  void Float(float value) override { put(nb::cast(value)); }
  void Double(double value) override { put(nb::cast(value)); }
  void String(const flatbuffers::String* text) override { put(leniently_decoded(text->c_str())); }

 private:
  void put(const nb::object& value) {
    if (nb::isinstance<nb::list>(open_.back())) {
      nb::borrow<nb::list>(open_.back()).append(value);
    } else {
      open_.back()[field_] = value;
    }
  }

  void open(const nb::object& container) {
    put(container);
    open_.push_back(container);
  }

  nb::list root_;
  std::vector<nb::object> open_{root_};
  const char* field_ = "";
};

}  // namespace

nb::dict fields_of(const Param& param) {
  std::vector<uint64_t> aligned(param.bytes().size() / sizeof(uint64_t) + 1);
  std::memcpy(aligned.data(), param.bytes().data(), param.bytes().size());
  FieldReader reader;
  flatbuffers::IterateFlatBuffer(reinterpret_cast<const uint8_t*>(aligned.data()), &param.fields(), &reader);
  return reader.result();
}

std::vector<std::string> field_names(const OperatorType& type) {
  const TypeTable& table = table_of(type);
  return {table.names, table.names + table.num_elems};
}

Param make_param(const OperatorType& type, const nb::dict& fields) {
  FlatBufferBuilder builder;
  return load(type, builder,
              with_context([&] { return std::string(type.name); },
                           [&] { return push_table(builder, table_of(type), fields); }));
}

}  // namespace graven::python
