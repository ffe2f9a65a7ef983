#pragma once

#include "dnn/kernel_table.h"

// Elementwise programs, strided copies and reductions.
namespace graven::dnn::cuda {

Algorithms elemwise_algorithms();

}  // namespace graven::dnn::cuda
