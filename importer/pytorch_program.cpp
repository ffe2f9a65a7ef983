#include "importer/pytorch_program.h"

namespace graven::importer {
namespace {

ProgramReader program_reader = nullptr;

}  // namespace

void set_program_reader(ProgramReader reader) {
  program_reader = reader;
}

bool is_pytorch_program(const std::string& path) {
  return path.ends_with(".pt2");
}

Network import_pytorch_program(const std::string& path, const Options& options) {
  require(program_reader != nullptr,
          "'{}' is a PyTorch program, which needs the Python package: use 'python -m graven'", path);
  return program_reader(path, options);
}

}  // namespace graven::importer
