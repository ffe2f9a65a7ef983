#pragma once

#include "dnn/fusion.h"

namespace graven::runtime {

// Runs the parts of a fusion one after another, behind the same Call as a fused kernel. Fused kernels are
// timed and tested against it.
dnn::KernelPtr make_unfused(const dnn::Fusion& fusion, std::vector<dnn::KernelPtr> kernels);

}  // namespace graven::runtime
