#pragma once

#include <vector>

#include "dnn/device.h"

namespace graven::runtime {

// Data for timing: floats in (-1, 1), raised to `least`, and zeros for the other types, which may be indices.
Tensor sample_tensor(const TensorDesc& desc, double least = -1);

// The same kind of data, in the device's memory.
Buffer sample_buffer(const TensorDesc& desc, const dnn::Device& device, dnn::Stream& stream,
                     double least = -1);

// Times kernels for one problem, on buffers of its own.
class KernelTimer {
 public:
  KernelTimer(const dnn::Problem& problem, dnn::Stream& stream);

  // The best of a few runs, in seconds. A kernel far slower than `to_beat` runs once.
  double time(dnn::Kernel& kernel, double to_beat);

 private:
  const dnn::Problem& problem_;
  dnn::Stream& stream_;
  std::vector<Buffer> inputs_, outputs_;
};

}  // namespace graven::runtime
