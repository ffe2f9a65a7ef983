#include "runtime/timing.h"

#include <algorithm>

#include "base/hash.h"
#include "runtime/weight_cache.h"

namespace graven::runtime {

Tensor sample_tensor(const TensorDesc& desc) {
  if (!is_float(desc.dtype)) return Tensor::filled(desc, 0);
  return Tensor::build(desc, [&](void* data) {
    for (int64_t i = 0, count = desc.count(); i < count; ++i) {
      store_element(data, desc.dtype, i,
                    static_cast<double>(hash_combine(1, hash_combine(0, i)) % 1999) / 1000 - 0.999);
    }
  });
}

KernelTimer::KernelTimer(const dnn::Problem& problem, dnn::Stream& stream)
    : problem_(problem), stream_(stream) {
  for (size_t index = 0; index < problem.inputs.size(); ++index) {
    const TensorDesc& desc = problem.inputs[index];
    inputs_.push_back(problem.is_constant(index) ? nullptr : problem.device->allocate(desc.bytes()));
    if (problem.is_constant(index)) continue;
    const Tensor sample = sample_tensor(desc);
    stream.copy(inputs_.back().get(), sample.data(), desc.bytes());
    stream.synchronize();
  }
  for (const TensorDesc& desc : problem.outputs) outputs_.push_back(problem.device->allocate(desc.bytes()));
}

double KernelTimer::time(dnn::Kernel& kernel, double to_beat) {
  constexpr int kRuns = 5;
  constexpr double kHopeless = 20;  // A first run is cold, so it gets a wide margin.
  WeightCache weights(*problem_.device);
  std::vector<const void*> inputs = weights.prepare(kernel, problem_, stream_);
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (inputs_[index]) inputs[index] = inputs_[index].get();
  }
  std::vector<void*> outputs;
  for (const Buffer& buffer : outputs_) outputs.push_back(buffer.get());
  const Buffer workspace = problem_.device->allocate(kernel.workspace_bytes());

  double best = INFINITY;
  for (int run = 0; run < kRuns && (run == 0 || best < kHopeless * to_beat); ++run) {
    best = std::min(
        best, stream_.time([&] { kernel.run({inputs.data(), outputs.data(), workspace.get(), stream_}); }));
  }
  return best;
}

}  // namespace graven::runtime
