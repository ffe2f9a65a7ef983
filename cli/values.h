#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "compiler/compile.h"
#include "runtime/model.h"
#include "serialization/model_file.h"

// From the text of flags to the things that they name.
namespace graven::cli {

// At the first '='. `form` is for the error.
std::pair<std::string, std::string> split_assignment(const std::string& text, std::string_view form);
// From NAME=1x3x224x224.
std::map<std::string, Shape> parse_shapes(const std::vector<std::string>& assignments);
// From NAME=FILE.npy.
std::map<std::string, Tensor> read_tensors(const std::vector<std::string>& assignments);

compiler::CompileOptions compile_options(const Arguments& arguments);
dnn::DeviceOptions device_options(const Arguments& arguments);
// As it is stored, and starting at the entry point that --entry names.
serialization::ModelFile load_file(const Arguments& arguments);
serialization::ModelFile load_model(const Arguments& arguments);
runtime::ModelPtr open_model(const Arguments& arguments);

// To standard output, safe for a terminal.
void print_line(const std::string& line);
// Left-aligned columns.
void print_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace graven::cli
