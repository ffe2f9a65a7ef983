#include "base/protected_inputs.h"

#include <filesystem>
#include <utility>

#include "base/error.h"

namespace graven {
namespace {

thread_local ProtectedInputs* innermost = nullptr;

}  // namespace

ProtectedInputs::ProtectedInputs(std::vector<std::string> earlier)
    : paths_(std::move(earlier)), outer_(std::exchange(innermost, this)) {}

ProtectedInputs::~ProtectedInputs() {
  innermost = outer_;
}

void ProtectedInputs::add(const std::string& path) {
  for (ProtectedInputs* inputs = innermost; inputs != nullptr; inputs = inputs->outer_)
    inputs->paths_.push_back(std::filesystem::absolute(path));
}

void ProtectedInputs::require_none_is(const std::string& output) {
  for (const ProtectedInputs* inputs = innermost; inputs != nullptr; inputs = inputs->outer_) {
    for (const std::string& input : inputs->paths_) {
      std::error_code missing;
      require(!std::filesystem::equivalent(input, output, missing),
              "the output '{}' would replace the input '{}'", output, input);
    }
  }
}

}  // namespace graven
