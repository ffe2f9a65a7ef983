#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "dnn/device.h"

namespace graven::runtime {

// Constants in the device's memory, as they are or packed. Shared between plans and threads.
class WeightCache {
 public:
  explicit WeightCache(const dnn::Device& device) : device_(device) {}

  // Prepares the kernel. Per input, gives the address of a constant that the kernel reads as it is, else
  // null.
  std::vector<const void*> prepare(dnn::Kernel& kernel, const dnn::Problem& problem, dnn::Stream& stream);

  const void* unpacked(const Tensor& weight, dnn::Stream& stream);

 private:
  class KernelWeights;
  const void* packed(const Tensor& weight, std::string_view layout, int64_t bytes,
                     dnn::Weights::Packer packer, dnn::Stream& stream);
  std::byte* allocate(int64_t bytes);

  struct Entry {
    Tensor weight;  // Keeps the storage, whose address is part of the key, alive.
    const void* address;
  };

  const dnn::Device& device_;
  std::mutex mutex_;
  std::map<std::pair<const Storage*, std::string>, Entry> entries_;
  // Weights are carved from a few large slabs, which can sit on huge pages.
  std::vector<Buffer> slabs_;
  std::byte* next_ = nullptr;
  int64_t room_ = 0, total_ = 0;
};

}  // namespace graven::runtime
