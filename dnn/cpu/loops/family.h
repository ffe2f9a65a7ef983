#pragma once

#include "dnn/kernel_table.h"

// Elementwise programs and strided copies.
namespace graven::dnn::cpu {

Algorithms elemwise_algorithms();
Algorithms integer_elemwise_algorithms();

}  // namespace graven::dnn::cpu
