#pragma once

#include "base/tensor.h"

namespace graven::runtime {

// A tensor in memory that someone else owns.
struct View {
  TensorDesc desc;
  const void* data = nullptr;
};

}  // namespace graven::runtime
