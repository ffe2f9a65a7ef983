// Reads mutated .npy files.
#include "compiler/npy.h"

#include "fuzz/exercise.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    graven::compiler::read_npy(graven::fuzz::as_file(data, size)).to_vector<double>();
  } catch (const graven::Error&) {
    // Refused.
  }
  return 0;
}
