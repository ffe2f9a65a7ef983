#pragma once

#include "importer/import.h"

// Files from torch.export. Their importer is written in Python, so only a process with the Python package has
// it.
namespace graven::importer {

using ProgramReader = Network (*)(const std::string& path, const Options& options);
void set_program_reader(ProgramReader reader);

bool is_pytorch_program(const std::string& path);
Network import_pytorch_program(const std::string& path, const Options& options);

}  // namespace graven::importer
