#pragma once

#include <filesystem>

namespace graven::importer {

// Whether a model may read this file as external data, once symbolic links are followed.
bool stays_with(const std::filesystem::path& model, const std::filesystem::path& data);

}  // namespace graven::importer
