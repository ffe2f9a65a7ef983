#pragma once

#include <optional>
#include "runtime/model.h"
#include "runtime/planning/step.h"

namespace graven::runtime {

// A tensor that lies within another one, and so needs no memory of its own.
struct Alias {
  enum class Kind : uint8_t {
    Overwritten,  // An input that dies with the step, within the result.
    Part,         // An input of a Concat, within the result.
    Range,        // The result of a move that keeps a range as it is, within the input.
  };

  Kind kind;
  size_t storage, within;
  size_t step, input;  // That tie the two.
  // In elements, if it is a range of each row of the other tensor. Its users are then the steps that must
  // heed that.
  int64_t row_stride = 0;
  std::vector<size_t> users = {};
};

// Each comes after the alias of what it lies within, if that is one too.
using Aliases = std::vector<Alias>;

Aliases find_aliases(const Model& model, const Steps& steps);

// In bytes, for each of them. Empty if one of them does not hold for the shapes of these steps.
std::optional<Shape> offsets_of(const Aliases& aliases, const Steps& steps, const dnn::Device& device);

}  // namespace graven::runtime
