#pragma once

#include <optional>

#include "importer/import.h"

namespace graven::compiler {

// An ONNX file before any pass, or an entry point of a .gvn file. Of the options, a .gvn file takes
// `outputs`.
Network read(const std::string& path, const importer::Options& options = {},
             const std::optional<std::string>& entry_point = {});

}  // namespace graven::compiler
