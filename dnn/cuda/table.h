#pragma once

#include "dnn/cuda/device.h"

// The CUDA back end as a whole. Nothing else in this folder knows the families.
namespace graven::dnn::cuda {

const KernelTable& kernel_table();

// Refuses a cuDNN that is too old.
Libraries open_libraries();

}  // namespace graven::dnn::cuda
