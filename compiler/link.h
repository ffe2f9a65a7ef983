#pragma once

#include <string>
#include <utility>
#include <vector>

#include "compiler/compile.h"
#include "serialization/model_file.h"

namespace graven::compiler {

// Writes one file with an entry point for each (name, path of a .gvn file), of which the first is the
// default. Equal weights are stored once, and states of the same name become one. Where the files' metadata
// disagree, a later file's key gets its entry point's name and a dot in front. Tuning records are left out.
void link(const std::vector<std::pair<std::string, std::string>>& entry_points,
          const std::string& output_path);

// Likewise from graphs, each of which is optimised first.
void compile(const std::vector<serialization::EntryPoint>& entry_points, const std::string& output_path,
             const CompileOptions& options = {});

}  // namespace graven::compiler
