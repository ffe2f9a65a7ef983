#include "runtime/planning/timing.h"

#include <algorithm>

#include "base/hash.h"
#include "runtime/weight_cache.h"

namespace graven::runtime {

Tensor sample_tensor(const TensorDesc& desc, double least) {
  if (!is_float(desc.dtype)) return Tensor::filled(desc, 0);
  return Tensor::build(desc, [&](void* data) {
    for (int64_t i = 0, count = desc.count(); i < count; ++i) {
      const double value = static_cast<double>(hash_combine(1, hash_combine(0, i)) % 1999) / 1000 - 0.999;
      store_element(data, desc.dtype, i, std::max(value, least));
    }
  });
}

Buffer sample_buffer(const TensorDesc& desc, const dnn::Device& device, dnn::Stream& stream, double least) {
  constexpr int64_t kPeriod = 1 << 14;
  const Tensor start = sample_tensor({desc.dtype, {std::min(desc.count(), kPeriod)}}, least);
  Buffer buffer = device.allocate_within_budget(desc.bytes(), "an input to time with");
  stream.copy(buffer.get(), start.data(), start.desc().bytes());
  for (int64_t filled = start.desc().bytes(); filled < desc.bytes(); filled *= 2)
    stream.copy(buffer.get() + filled, buffer.get(), std::min(filled, desc.bytes() - filled));
  stream.synchronize();
  return buffer;
}

KernelTimer::KernelTimer(const dnn::Problem& problem, dnn::Stream& stream)
    : problem_(problem), stream_(stream) {
  for (size_t index = 0; index < problem.inputs.size(); ++index) {
    const double least = index == 0 && problem.has_rectified_input ? 0 : -1;
    inputs_.push_back(problem.is_constant(index)
                          ? nullptr
                          : sample_buffer(problem.inputs[index], *problem.device, stream, least));
  }
  for (const TensorDesc& desc : problem.outputs)
    outputs_.push_back(problem.device->allocate_within_budget(desc.bytes(), "an output to time with"));
}

double KernelTimer::time(dnn::Kernel& kernel, double to_beat) {
  constexpr int kRuns = 5;
  constexpr int kRow = 8;
  constexpr double kHopeless = 20;  // A first run is cold, so it gets a wide margin.
  WeightCache weights(*problem_.device);
  std::vector<const void*> inputs = weights.prepare(kernel, problem_, stream_);
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (inputs_[index]) inputs[index] = inputs_[index].get();
  }
  std::vector<void*> outputs;
  for (const Buffer& buffer : outputs_) outputs.push_back(buffer.get());
  const Buffer workspace =
      problem_.device->allocate_within_budget(kernel.workspace_bytes(), "a workspace to time with");

  const auto run_once = [&] { kernel.run({inputs.data(), outputs.data(), workspace.get(), stream_}); };
  double best = stream_.time(run_once);
  // One short kernel on a GPU measures the launch. A recorded row of them runs as they will in a plan.
  const dnn::RecordingPtr recording = stream_.record(
      [&] {
        for (int i = 0; i < kRow; ++i) run_once();
      },
      nullptr);
  if (recording) best = stream_.time([&] { recording->replay(); }) / kRow;
  for (int run = 1; run < kRuns && best < kHopeless * to_beat; ++run) {
    best = std::min(best,
                    recording ? stream_.time([&] { recording->replay(); }) / kRow : stream_.time(run_once));
  }
  return best;
}

}  // namespace graven::runtime
