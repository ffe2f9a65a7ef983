#pragma once

#include <string_view>

// Names the files that people take for ONNX models.
namespace graven::importer {

bool is_lfs_pointer(std::string_view file);
// What the file is and what to do about it, or empty if nothing is known.
std::string_view kind_of_file(std::string_view file);

}  // namespace graven::importer
