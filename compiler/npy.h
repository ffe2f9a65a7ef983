#pragma once

#include <string>

#include "base/atomic_file.h"
#include "base/tensor.h"

// NumPy's .npy files.
namespace graven::compiler {

// Takes any header version, byte order and element order.
Tensor read_npy(const std::string& path);
void write_npy(const Tensor& tensor, AtomicFile& file);
void write_npy(const Tensor& tensor, const std::string& path);

}  // namespace graven::compiler
