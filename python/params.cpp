// Serializes Python values by the reflection tables of the schema, so that no operator needs a binding.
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
  const TypeTable* definition = nullptr;  // Of an enum or a struct.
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

Param load(const OperatorType& type, FlatBufferBuilder& builder, flatbuffers::uoffset_t table_start) {
  builder.Finish(flatbuffers::Offset<void>(builder.EndTable(table_start)));
  return type.load_param({reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()});
}

const TypeTable& table_of(const OperatorType& type) {
  FlatBufferBuilder empty;
  return load(type, empty, empty.StartTable()).fields();
}

}  // namespace

std::vector<std::string> field_names(const OperatorType& type) {
  const TypeTable& table = table_of(type);
  return {table.names, table.names + table.num_elems};
}

Param make_param(const OperatorType& type, const nb::dict& fields) {
  const TypeTable& table = table_of(type);
  // Lists have to be written before the table that points to them.
  FlatBufferBuilder builder;
  std::map<flatbuffers::voffset_t, flatbuffers::Offset<void>> lists;
  std::map<flatbuffers::voffset_t, std::string> values;
  for (const auto entry : fields) {
    const auto context = [&] {
      return fmt::format("{}, field '{}'", type.name, nb::str(entry.first).c_str());
    };
    with_context(context, [&] {
      const size_t index = index_of(table, entry.first);
      const Field field(table, index);
      const flatbuffers::voffset_t slot = flatbuffers::FieldIndexToOffset(index);
      if (field.is_list) {
        lists[slot] = push_list(builder, field, entry.second);
      } else {
        values[slot] = element(field, entry.second);
      }
    });
  }
  const flatbuffers::uoffset_t start = builder.StartTable();
  for (const auto& [slot, list] : lists) builder.AddOffset(slot, list);
  for (const auto& [slot, bytes] : values) {
    push(builder, bytes);
    builder.TrackField(slot, builder.GetSize());
  }
  return load(type, builder, start);
}

}  // namespace graven::python
