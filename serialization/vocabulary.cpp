#include "serialization/vocabulary.h"
#include <flatbuffers/minireflect.h>
#include <algorithm>
#include "schema/model.h"

namespace graven::serialization {
namespace {

using flatbuffers::TypeTable;

constexpr std::string_view kDTypeTerm = "dtype", kDimensionTerm = "dimension";

class TermCollector final : public flatbuffers::IterationVisitor {
 public:
  TermCollector(std::string_view op, Vocabulary& terms) : path_{std::string(op)}, terms_(terms) {}

  void StartSequence() override { path_.emplace_back(); }
  void EndSequence() override { path_.pop_back(); }
  void Field(size_t /*index*/, size_t /*set_index*/, flatbuffers::ElementaryType /*type*/, bool /*is_vector*/,
             const TypeTable* /*fields*/, const char* name, const uint8_t* value) override {
    path_.back() = name;
    if (value != nullptr) terms_.insert(join(path_, "."));
  }
  void UChar(uint8_t /*value*/, const char* name) override {
    terms_.insert(fmt::format("{}={}", join(path_, "."), name));
  }

 private:
  std::vector<std::string> path_;
  Vocabulary& terms_;
};

// Of a field or an enum value.
std::optional<size_t> index_in(const TypeTable* type, std::string_view name) {
  if (type == nullptr) return std::nullopt;
  const std::span names(type->names, type->num_elems);
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? std::nullopt : std::optional<size_t>(found - names.begin());
}

// Null for a number or a string.
const TypeTable* type_of_field(const TypeTable& type, size_t field) {
  const flatbuffers::TypeCode code = type.type_codes[field];
  return code.sequence_ref < 0 ? nullptr : type.type_refs[code.sequence_ref]();
}

const TypeTable* type_at(std::string_view path, const opr::OperatorTable& operators) {
  if (path == kDTypeTerm) return schema::DTypeTypeTable();
  if (path == kDimensionTerm) return schema::DimKindTypeTable();
  // The name of a custom operator has dots too.
  if (const OperatorType* type = operators.find(path)) return type->param_fields();
  const size_t dot = path.rfind('.');
  require(dot != std::string_view::npos, "unknown operator '{}'", path);
  const TypeTable* owner = type_at(path.substr(0, dot), operators);
  const std::optional<size_t> field = index_in(owner, path.substr(dot + 1));
  require(field.has_value(), "it uses the param field '{}', which this Graven does not know", path);
  return type_of_field(*owner, *field);
}

void require_known_fields(const flatbuffers::Table& table, const TypeTable& type) {
  const auto offset_of = [](size_t field) {
    return flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(field));
  };
  constexpr size_t kHeaderEntries = 2;
  const size_t entries =
      flatbuffers::ReadScalar<flatbuffers::voffset_t>(table.GetVTable()) / sizeof(flatbuffers::voffset_t);
  for (size_t field = 0; field + kHeaderEntries < entries; ++field) {
    if (!table.CheckField(offset_of(field))) continue;
    require(field < type.num_elems, "its param has field number {}, which this Graven does not know", field);
    const TypeTable* inner = type_of_field(type, field);
    if (inner != nullptr && inner->st == flatbuffers::ST_TABLE && type.type_codes[field].is_repeating == 0)
      require_known_fields(*table.GetPointer<const flatbuffers::Table*>(offset_of(field)), *inner);
  }
}

// For any scalar.
std::vector<uint64_t> aligned_copy(std::string_view bytes) {
  std::vector<uint64_t> words(bytes.size() / sizeof(uint64_t) + 1);
  std::ranges::copy(bytes, reinterpret_cast<char*>(words.data()));
  return words;
}

}  // namespace

void add_terms(const OperatorType& type, std::string_view stored_param, Vocabulary& terms) {
  TermCollector collector(type.name, terms);
  const std::vector<uint64_t> words = aligned_copy(stored_param);
  flatbuffers::IterateFlatBuffer(reinterpret_cast<const uint8_t*>(words.data()), type.param_fields(),
                                 &collector);
}

std::string term_for(DType dtype) {
  return fmt::format("{}={}", kDTypeTerm, schema::EnumNameDType(dtype));
}

std::string term_for(Dim::Kind kind) {
  return fmt::format("{}={}", kDimensionTerm, schema::EnumNameDimKind(static_cast<schema::DimKind>(kind)));
}

void require_known(std::string_view term, const opr::OperatorTable& operators) {
  constexpr size_t kLongestTerm = 1024;
  require(term.size() <= kLongestTerm, "a term of its vocabulary has over {} bytes", kLongestTerm);
  const size_t equals = term.find('=');
  const TypeTable* type = type_at(term.substr(0, equals), operators);
  if (equals == std::string_view::npos || index_in(type, term.substr(equals + 1))) return;
  fail("it uses the value {} for '{}', which this Graven does not know", term.substr(equals + 1),
       term.substr(0, equals));
}

void require_known_fields(const OperatorType& type, std::string_view stored_param) {
  const std::vector<uint64_t> words = aligned_copy(stored_param);
  require_known_fields(*flatbuffers::GetRoot<flatbuffers::Table>(words.data()), *type.param_fields());
}

}  // namespace graven::serialization
