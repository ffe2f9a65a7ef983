#pragma once

#include <set>
#include <string>
#include "opr/table.h"

// The names of the param fields and enum values that a file uses. By them, a reader refuses what a later
// release has added, and reads every other file of that release.
namespace graven::serialization {

using Vocabulary = std::set<std::string>;

// A term is a path of fields from an operator's name, and for an enum its value: "Pooling.mode=Max".
void add_terms(const OperatorType& type, std::string_view stored_param, Vocabulary& terms);
std::string term_for(DType dtype);
std::string term_for(Dim::Kind kind);

void require_known(std::string_view term, const opr::OperatorTable& operators);
// For a file whose vocabulary leaves a field out. The param must have been verified.
void require_known_fields(const OperatorType& type, std::string_view stored_param);

}  // namespace graven::serialization
