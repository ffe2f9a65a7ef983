#pragma once

#include <random>

#include "serialization/model_file.h"

// What the fuzz targets share. A graven::Error is a correct answer to any input; anything else is a fault.
namespace graven::fuzz {

// Plans and runs the model under a small memory limit, on tame inputs and then on extreme ones.
void exercise(const serialization::ModelFile& file, uint64_t seed);

// A value for each input, with every variable extent at 4.
Tensors tame_inputs(const Graph& graph);

// Values at which arithmetic tends to go wrong.
int64_t awkward_integer(std::mt19937_64& random);
double awkward_real(std::mt19937_64& random);

// Puts the bytes in this process's scratch file, and gives its path.
std::string as_file(const uint8_t* data, size_t size);

}  // namespace graven::fuzz

// libFuzzer's own mutations.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);
